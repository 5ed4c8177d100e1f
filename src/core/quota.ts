/**
 * The account of one quota: its buckets, the calls in flight and the pause after a 429. This is the state that a
 * `Store` keeps, so that processes can share it.
 *
 * A call reserves every dimension at once or none, and gets a lease. Reports on the lease replace its estimates
 * with real usage and anchor the buckets on headers. Running totals keep each step O(1).
 */
import {
  type Amounts,
  type Dimension,
  dimensions,
  neededOnArrival,
  type PerDimension,
  perDimension,
  type Readings,
  zero
} from "./amounts.js"
import { correctedLevel } from "./anchor.js"
import * as Bucket from "./bucket.js"

/** Limits for each minute. */
export type Limits = { readonly [D in Dimension]?: number | undefined }

export interface Rules {
  /** Ceilings of our own, kept apart from whatever the provider states. */
  readonly given: Limits
  /** Stand-ins for the provider's limits until its headers come. */
  readonly guessed: Limits
  readonly concurrency: number
}

export type Buckets = PerDimension<Bucket.Bucket | undefined>

/** The provider's buckets, and how they stand to its headers. */
export interface Stated {
  readonly buckets: Buckets
  /** The newest lease whose headers were read; 0 while the limits are guesses. */
  readonly newestHeard: number
  /** The newest lease whose header replaced a level. That header has the true cost of all up to it. */
  readonly anchoredAt: Amounts
}

/** Running totals over the leases, which are numbered from 1 in the order of sending. */
export interface Totals {
  readonly leases: number
  readonly inFlight: number
  /** All that was ever reserved, and the part of it whose calls have been answered. */
  readonly reserved: Amounts
  readonly answered: Amounts
  /** The output reserved for the calls in flight. */
  readonly writing: number
}

export interface Quota {
  readonly given: Buckets
  readonly stated: Stated
  readonly totals: Totals
  readonly pausedUntilMs: number
}

export interface Demand {
  readonly cost: Amounts
  /** What must be left in the stated buckets besides the cost. It is not charged. */
  readonly margin: Amounts
}

export interface Lease {
  readonly number: number
  readonly sentAtMs: number
  readonly cost: Amounts
  /** What it stands charged now: its cost, until a report corrects it. */
  readonly charged: Amounts
  readonly answered: boolean
  /** The totals' `reserved` and `writing` just after it was granted. */
  readonly reservedThen: Amounts
  readonly writingThen: number
}

/** News of a lease. The first report marks it answered. */
export interface Report {
  /** The best figure so far for what the call costs. */
  readonly used: Amounts
  readonly accepted: boolean
  readonly readings: Readings | undefined
  /** Holds back every call on the quota for this long. */
  readonly pauseMs: number
  readonly ended: boolean
}

export interface Wait {
  /** Exact unless a report comes first. `Infinity` when only the end of a call can help. */
  readonly waitMs: number
  readonly on: Dimension | "concurrency" | "pause"
}

export const noBuckets: Buckets = perDimension(() => undefined)

export const empty: Quota = {
  given: noBuckets,
  stated: { buckets: noBuckets, newestHeard: 0, anchoredAt: zero },
  totals: { leases: 0, inFlight: 0, reserved: zero, answered: zero, writing: 0 },
  pausedUntilMs: 0
}

const withBuckets = (stated: Stated, buckets: Buckets): Stated =>
  buckets === stated.buckets ? stated : { buckets, newestHeard: stated.newestHeard, anchoredAt: stated.anchoredAt }

const fitted = (buckets: Buckets, limits: Limits, nowMs: number): Buckets =>
  dimensions.every((d) => buckets[d]?.limit === limits[d])
    ? buckets
    : perDimension((d) => Bucket.resize(buckets[d], limits[d], nowMs))

/** Brings the buckets into line with the rules. A new bucket starts full. */
export const configure = (quota: Quota, nowMs: number, rules: Rules): Quota => {
  const given = fitted(quota.given, rules.given, nowMs)
  const stated =
    quota.stated.newestHeard === 0
      ? withBuckets(quota.stated, fitted(quota.stated.buckets, rules.guessed, nowMs))
      : quota.stated
  return given === quota.given && stated === quota.stated ? quota : { ...quota, given, stated }
}

/** What stands in the way of `demand`, and for how long; `undefined` if nothing does. */
export const obstacle = (quota: Quota, nowMs: number, rules: Rules, { cost, margin }: Demand): Wait | undefined => {
  let waitMs = Math.ceil(quota.pausedUntilMs - nowMs)
  let on: Wait["on"] = "pause"
  for (const d of dimensions) {
    const given = quota.given[d]
    const stated = quota.stated.buckets[d]
    const ms = Math.max(
      given === undefined ? 0 : Bucket.waitMs(given, nowMs, cost[d]),
      stated === undefined ? 0 : Bucket.waitMs(stated, nowMs, neededOnArrival(d, cost) + margin[d])
    )
    if (ms > waitMs) {
      waitMs = ms
      on = d
    }
  }
  if (waitMs > 0) return { waitMs, on }
  return quota.totals.inFlight >= rules.concurrency ? { waitMs: Infinity, on: "concurrency" } : undefined
}

const chargeAll = (buckets: Buckets, nowMs: number, amount: (dimension: Dimension) => number): Buckets =>
  buckets === noBuckets
    ? noBuckets
    : perDimension((d) => {
        const bucket = buckets[d]
        return bucket === undefined || amount(d) === 0 ? bucket : Bucket.charge(bucket, nowMs, amount(d))
      })

/** Charges `cost` and opens a lease. The caller has found no `obstacle`. */
export const grant = (quota: Quota, nowMs: number, cost: Amounts): readonly [Quota, Lease] => {
  const { given, stated, totals, pausedUntilMs } = quota
  const number = totals.leases + 1
  const reserved = perDimension((d) => totals.reserved[d] + cost[d])
  const writing = totals.writing + cost.output
  return [
    {
      given: chargeAll(given, nowMs, (d) => cost[d]),
      stated: withBuckets(
        stated,
        chargeAll(stated.buckets, nowMs, (d) => cost[d])
      ),
      totals: { leases: number, inFlight: totals.inFlight + 1, reserved, answered: totals.answered, writing },
      pausedUntilMs
    },
    { number, sentAtMs: nowMs, cost, charged: cost, answered: false, reservedThen: reserved, writingThen: writing }
  ]
}

/** Headers older than those already read are ignored. The first replace every guess. */
const anchor = (
  stated: Stated,
  totals: Totals,
  nowMs: number,
  lease: Lease,
  { readings, accepted }: Report
): Stated => {
  if (readings === undefined || lease.number <= stated.newestHeard || !dimensions.some((d) => d in readings))
    return stated
  const anchoredAt = { ...stated.anchoredAt }
  const buckets = perDimension((d): Bucket.Bucket | undefined => {
    const own = stated.newestHeard === 0 ? undefined : stated.buckets[d]
    const reading = readings[d]
    if (reading === undefined) return own
    const level = correctedLevel(own, nowMs, {
      reading,
      sentAtMs: lease.sentAtMs,
      accepted,
      since: totals.reserved[d] - lease.reservedThen[d],
      writing: d === "output" ? lease.writingThen : 0,
      unanswered: d === "output" ? 0 : Math.max(0, lease.reservedThen[d] - totals.answered[d])
    })
    if (level !== undefined) anchoredAt[d] = lease.number
    const { limit, windowMs } = reading
    return { limit, windowMs, level: level ?? (own === undefined ? 0 : Bucket.levelAt(own, nowMs)), atMs: nowMs }
  })
  return { buckets, newestHeard: lease.number, anchoredAt }
}

/** Applies a report. An ended lease is gone. */
export const report = (
  quota: Quota,
  nowMs: number,
  lease: Lease,
  news: Report
): readonly [Quota, Lease | undefined] => {
  const { used, pauseMs, ended } = news
  const { given, stated, totals: before } = quota
  const change = (d: Dimension) => used[d] - lease.charged[d]
  // Output is taken as it is written, so no header has its true cost, and its corrections always apply.
  const unseen = (d: Dimension) => (d === "output" || lease.number > stated.anchoredAt[d] ? change(d) : 0)
  const totals: Totals = {
    leases: before.leases,
    inFlight: before.inFlight - (ended ? 1 : 0),
    reserved: perDimension((d) => before.reserved[d] + (d === "output" ? change(d) : 0)),
    answered: lease.answered ? before.answered : perDimension((d) => before.answered[d] + lease.cost[d]),
    writing: before.writing - (ended ? lease.cost.output : 0)
  }
  return [
    {
      given: chargeAll(given, nowMs, change),
      stated: anchor(withBuckets(stated, chargeAll(stated.buckets, nowMs, unseen)), totals, nowMs, lease, news),
      totals,
      pausedUntilMs: pauseMs > 0 ? Math.max(quota.pausedUntilMs, nowMs + pauseMs) : quota.pausedUntilMs
    },
    ended ? undefined : { ...lease, charged: used, answered: true }
  ]
}
