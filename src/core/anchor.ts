/**
 * Corrects our idea of a provider's bucket from one reply's headers.
 *
 * A header describes the moment at which its call arrived, so it is first carried forward:
 *
 *     level now = remaining + refill since that call was sent − all that the header cannot have shown
 *
 * Rounding makes this a range. Our own count stands while it lies inside, since it is finer than the header.
 * Above the range someone else is spending, or an estimate was low, and the header wins at once. Below it the
 * header wins only as far as is certain, because calls can overtake one another on the way.
 */
import type { Reading } from "./amounts.js"
import { type Bucket, levelAt, refillOver } from "./bucket.js"

export interface Evidence {
  readonly reading: Reading
  readonly sentAtMs: number
  /** Whether the provider took the call, which shows that the bucket was not in debt before it. */
  readonly accepted: boolean
  /** Charged by us and not yet by the provider at that moment: later calls, and output still to be written. */
  readonly unseen: number
  /** Charged for earlier calls that have had no answer, and so may have arrived later. */
  readonly doubtful: number
}

/** The level that the evidence dictates, or `undefined` if our own count can stand. */
export const correctedLevel = (own: Bucket | undefined, nowMs: number, evidence: Evidence): number | undefined => {
  const { reading, sentAtMs, accepted, unseen, doubtful } = evidence
  const refill = refillOver(reading, Math.max(0, nowMs - sentAtMs))
  const least = accepted ? Math.max(0, reading.least) : reading.least
  // Had the bucket brimmed in between, part of the refill was lost; `surely` assumes the worst.
  const surely = Math.min(reading.limit, least + refill) - unseen
  if (own === undefined) return surely

  const level = levelAt(own, nowMs)
  if (level > reading.most + refill - unseen) return Math.min(level, least + refill - unseen)
  // A header never shows debt, so one that reads zero sets no floor.
  return reading.least > 0 && level < surely - doubtful ? surely - doubtful : undefined
}
