/**
 * Corrects our idea of a provider's bucket from one reply's headers.
 *
 * A header describes the moment at which its call arrived, so it is first carried forward:
 *
 *     level now = remaining + refill since that call was sent − all that was charged since
 *
 * Rounding, and output that was being written, make this a range.
 * Our own count stands while it lies inside, since it is finer than the header.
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
  /** Charged for later calls. */
  readonly since: number
  /** Charged for output that was still being written, of which the header may show any part. */
  readonly writing: number
  /** Charged for earlier calls that have had no answer, and so may have arrived later. */
  readonly unanswered: number
}

/** The level that the evidence dictates, or `undefined` if our own count can stand. */
export const correctedLevel = (own: Bucket | undefined, nowMs: number, evidence: Evidence): number | undefined => {
  const { reading, sentAtMs, accepted, since, writing, unanswered } = evidence
  const refill = refillOver(reading, Math.max(0, nowMs - sentAtMs))
  const least = accepted ? Math.max(0, reading.least) : reading.least
  // Had the bucket brimmed in between, part of the refill was lost; this assumes the worst.
  const atLeast = Math.min(reading.limit, least + refill) - since - writing
  if (own === undefined) return atLeast

  const level = levelAt(own, nowMs)
  if (level > reading.most + refill - since) return Math.min(level, least + refill - since - writing / 2)
  // A header never shows debt, so one that reads zero sets no floor.
  return reading.least > 0 && level < atLeast - unanswered ? atLeast - unanswered : undefined
}
