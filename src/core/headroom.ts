/**
 * How much to leave in each of the provider's buckets.
 *
 * A bucket holds a minute of quota, so what is left in it is not lost: a margin delays a job once, by the time
 * that it takes to refill, however long the job is. The margin is the sum of
 * - a few milliseconds of refill, for calls that travel faster than the one before;
 * - the likely error of estimates that no reply has confirmed, which grows as the root of their summed variances;
 * - the worst recent surprise, when a header showed less than we believed: another program, or unknown accounting.
 */
import { type Amounts, type Dimension, dimensions, perDimension, type Readings, zero } from "./amounts.js"
import { refillOver } from "./bucket.js"
import type { Buckets } from "./quota.js"

export interface Headroom {
  readonly surprise: Amounts
  readonly atMs: number
}

export const initial: Headroom = { surprise: zero, atMs: 0 }

const JITTER_MS = 40
const DEVIATIONS: Amounts = { requests: 0, input: 2, output: 1, tokens: 2 }
const SURPRISE_FACTOR = 1.5
/** A surprise fades only as both time and replies pass. */
const HALF_LIFE_MS = 30_000
const FADE_PER_REPLY = 0.97
/** No margin takes more of a bucket than this, and a bucket above it was not what a 429 was about. */
const LOW_SHARE = 0.25

export const margin = (self: Headroom, stated: Buckets, variance: Amounts): Amounts =>
  perDimension((d) => {
    const bucket = stated[d]
    if (bucket === undefined) return 0
    const doubt = DEVIATIONS[d] * Math.sqrt(Math.max(0, variance[d]))
    return Math.min(LOW_SHARE * bucket.limit, refillOver(bucket, JITTER_MS) + doubt + self.surprise[d])
  })

/** Learns from an accepted call. `believed` is the buckets as we saw them just after charging it. */
export const heard = (self: Headroom, nowMs: number, believed: Buckets, readings: Readings): Headroom => {
  const fade = Math.max(FADE_PER_REPLY, 0.5 ** (Math.max(0, nowMs - self.atMs) / HALF_LIFE_MS))
  const surprise = perDimension((d) => {
    const bucket = believed[d]
    const reading = readings[d]
    const missing = bucket !== undefined && bucket.limit === reading?.limit ? bucket.level - reading.most : 0
    return Math.max(fade * self.surprise[d], SURPRISE_FACTOR * missing)
  })
  return { surprise, atMs: nowMs }
}

/** The stated limits that account for a 429. With none, the call met a limit that the headers do not show. */
export const culprits = (believed: Buckets, readings: Readings, cost: Amounts): ReadonlyArray<Dimension> =>
  dimensions.filter((d) => {
    const bucket = believed[d]
    const reading = readings[d]
    if (bucket !== undefined && bucket.level > LOW_SHARE * bucket.limit) return false
    return reading === undefined ? bucket !== undefined : reading.least < (d === "output" ? 1 : cost[d])
  })

/** Widens the margin of buckets that ran dry while we believed that they had room. */
export const ranDry = (self: Headroom, believed: Buckets, dry: ReadonlyArray<Dimension>, cost: Amounts): Headroom => ({
  ...self,
  surprise: perDimension((d) => {
    const bucket = believed[d]
    if (bucket === undefined || !dry.includes(d)) return self.surprise[d]
    return Math.min(LOW_SHARE * bucket.limit, 2 * Math.max(self.surprise[d], bucket.level, cost[d]))
  })
})
