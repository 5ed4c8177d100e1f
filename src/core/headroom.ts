/**
 * How much to leave in each of the provider's buckets.
 *
 * A bucket holds a minute of quota, so what is left in it is not lost: a margin delays a job once, by the time
 * that it takes to refill, however long the job is. The margin is the sum of
 * - a few milliseconds of refill, for calls that travel faster than the one before;
 * - the likely error of estimates that no reply has confirmed, which grows as the root of their summed variances;
 * - the worst recent surprise, when a header showed less than we believed: another program, or unknown accounting.
 *   Headers stop at zero and so hide the surprises of an empty bucket; a 429 stands in for those, and fades slowly.
 */
import {
  type Amounts,
  type Dimension,
  dimensions,
  neededOnArrival,
  perDimension,
  type Readings,
  zero
} from "./amounts.js"
import { refillOver } from "./bucket.js"
import type { Buckets } from "./quota.js"

export interface Headroom {
  readonly surprise: Amounts
  readonly scar: Amounts
  readonly atMs: number
}

export const initial: Headroom = { surprise: zero, scar: zero, atMs: 0 }

const JITTER_MS = 40
const DEVIATIONS: Amounts = { requests: 0, input: 2, output: 1, tokens: 2 }
const SURPRISE_FACTOR = 1.5
/** Each fades only as both time and replies pass. */
const SURPRISE_FADE = { perReply: 0.85, halfLifeMs: 3000 }
const SCAR_FADE = { perReply: 0.995, halfLifeMs: 30_000 }
/** No margin takes more of a bucket than this, and a bucket above it was not what a 429 was about. */
const LOW_SHARE = 0.25

const cushion = (self: Headroom, d: Dimension): number => Math.max(self.surprise[d], self.scar[d])

export const margin = (self: Headroom, stated: Buckets, variance: Amounts): Amounts =>
  perDimension((d) => {
    const bucket = stated[d]
    if (bucket === undefined) return 0
    const doubt = DEVIATIONS[d] * Math.sqrt(Math.max(0, variance[d]))
    return Math.min(LOW_SHARE * bucket.limit, refillOver(bucket, JITTER_MS) + doubt + cushion(self, d))
  })

/** Learns from an accepted call. `believed` is the buckets as we saw them just after charging it. */
export const heard = (self: Headroom, nowMs: number, believed: Buckets, readings: Readings): Headroom => {
  const fadeOf = ({ perReply, halfLifeMs }: typeof SCAR_FADE) =>
    Math.max(perReply, 0.5 ** (Math.max(0, nowMs - self.atMs) / halfLifeMs))
  const fade = fadeOf(SURPRISE_FADE)
  const healed = fadeOf(SCAR_FADE)
  const surprise = perDimension((d) => {
    const bucket = believed[d]
    const reading = readings[d]
    const missing = bucket !== undefined && bucket.limit === reading?.limit ? bucket.level - reading.most : 0
    return Math.max(fade * self.surprise[d], SURPRISE_FACTOR * missing)
  })
  return {
    surprise,
    scar: perDimension((d) => healed * Math.min(self.scar[d], LOW_SHARE * (readings[d]?.limit ?? Infinity))),
    atMs: nowMs
  }
}

/** The stated limits that account for a 429. With none, the call met a limit that the headers do not show. */
export const culprits = (
  self: Headroom,
  believed: Buckets,
  readings: Readings,
  cost: Amounts
): ReadonlyArray<Dimension> =>
  dimensions.filter((d) => {
    const bucket = believed[d]
    const reading = readings[d]
    if (bucket !== undefined && bucket.level > LOW_SHARE * bucket.limit) return false
    if (reading !== undefined) return reading.least < neededOnArrival(d, cost)
    return bucket !== undefined && bucket.level <= 2 * (cushion(self, d) + cost[d]) + refillOver(bucket, 1000)
  })

/**
 * Widens the margin of buckets that ran dry while we believed that they had room. When it happens again, the margin
 * clears the header's rounding, so that whatever is draining the bucket shows in the headers before it causes a 429.
 */
export const ranDry = (self: Headroom, dry: ReadonlyArray<Dimension>, readings: Readings, cost: Amounts): Headroom => ({
  ...self,
  scar: perDimension((d) => {
    if (!dry.includes(d)) return self.scar[d]
    const { least = 0, most = 0 } = readings[d] ?? {}
    const again = self.scar[d] > cost[d] / 2
    return SURPRISE_FACTOR * Math.max(cushion(self, d), cost[d], again ? most - least : 0)
  })
})
