/**
 * Spaces calls out where the buckets cannot be trusted: at the start, after a 429, and under a hidden limit.
 *
 * A refusal comes back much sooner than a reply, so a burst that is spread out even slightly meets only the first
 * few of its 429s. While calls are unanswered, the gap between sends is
 *
 *     500 ms ÷ √unanswered    until one is accepted (failures never widen the start)
 *      25 ms ÷ √accepted      after that
 *
 * A call that finds none unanswered goes at once, so a quick provider or a lone caller is never held back.
 */
import * as Search from "./search.js"

export interface Pacer {
  readonly inFlight: number
  readonly unanswered: number
  /** Since the start, or since the last episode of 429s began. */
  readonly accepted: number
  /** Running totals. */
  readonly sent: number
  readonly refused: number
  readonly idleMs: number
  /** The last send as the schedule has it, which is a little before it happened if the timer was late. */
  readonly lastSlotMs: number
  /** When the last call ended, or the last pause ends. */
  readonly activeUntilMs: number
  /** 429s for calls sent before the first of them was known belong to one episode. */
  readonly episode: number
  /** Episodes in a row with nothing accepted in between. */
  readonly streak: number
  /** How long the last 429 took to come back. */
  readonly refusalMs: number
  readonly search: Search.Search
}

/** A call has just come, has had to wait, or can wait no longer. */
export type Standing = "fresh" | "queued" | "hurried"

export interface Context {
  /** False where there are no headers to wait for, so that given limits are open from the first call. */
  readonly startsBlind: boolean
  readonly standing: Standing
  /** The calls per millisecond that all the stated limits would sustain, and the request limit alone; or `Infinity`. */
  readonly refillPace: number
  readonly statedPace: number
}

export interface Stamp extends Search.Refusal {
  readonly episode: number
}

export interface Wait {
  readonly waitMs: number
  readonly on: "start" | "hidden"
}

export const initial: Pacer = {
  inFlight: 0,
  unanswered: 0,
  accepted: 0,
  sent: 0,
  refused: 0,
  idleMs: 0,
  lastSlotMs: -Infinity,
  activeUntilMs: 0,
  episode: 0,
  streak: 0,
  refusalMs: 0,
  search: Search.initial
}

const BLIND_GAP_MS = 500
const BLIND_CALLS = 64
const RAMP_GAP_MS = 25
/** This share of the accepted calls may be unanswered with no gap, which bounds what an overshoot can cost. */
const FREE_SHARE = 0.01
/** How much of a late timer's delay is made up by the next calls. */
const CATCH_UP_MS = 10
/** The pause after a 429 that names no wait; it doubles while nothing gets through. */
const FIRST_PAUSE_MS = 250
const LONGEST_PAUSE_MS = 15_000

const rampGapMs = ({ accepted, unanswered, episode, refusalMs, search }: Pacer, context: Context): number => {
  if (search.finding?.kind === "rate" || (episode === 0 && !context.startsBlind)) return 0
  if (context.standing === "hurried") return 0
  const releasing = episode > 0 && context.standing === "queued" && accepted * FREE_SHARE < 1
  if (unanswered <= accepted * FREE_SHARE && !releasing) return 0
  if (accepted === 0 && unanswered > 0 && search.finding === undefined) {
    return unanswered < BLIND_CALLS ? BLIND_GAP_MS / Math.sqrt(unanswered) : Infinity
  }
  // Once a refusal has been timed, no more calls go in that time than the free share allows for.
  const gapMs = Math.max(RAMP_GAP_MS / Math.sqrt(Math.max(1, accepted)), refusalMs / (1 + 2 * accepted * FREE_SHARE))
  // Slower than the stated limits refill, a full bucket would overflow.
  return context.refillPace === Infinity ? gapMs : Math.min(gapMs, 0.5 / context.refillPace)
}

const markOf = (self: Pacer, nowMs: number): Search.Mark => ({
  busyMs: nowMs - self.idleMs,
  admitted: self.sent - self.refused
})

const gapMs = (self: Pacer, nowMs: number, context: Context): number =>
  Math.max(rampGapMs(self, context), 1 / Search.rate(self.search, markOf(self, nowMs)))

/** What holds the next call back, and for how long if no answer comes first; `undefined` if nothing does. */
export const obstacle = (self: Pacer, nowMs: number, context: Context): Wait | undefined => {
  if (self.inFlight >= Search.concurrency(self.search, markOf(self, nowMs))) return { waitMs: Infinity, on: "hidden" }
  const gap = gapMs(self, nowMs, context)
  const waitMs = gap === 0 ? 0 : Math.ceil(Math.min(self.lastSlotMs, nowMs) + gap - nowMs)
  return waitMs > 0 ? { waitMs, on: self.search.finding?.kind === "rate" ? "hidden" : "start" } : undefined
}

export const send = (self: Pacer, nowMs: number, context: Context): readonly [Pacer, Stamp] => {
  const gap = gapMs(self, nowMs, context)
  const idle = self.inFlight === 0 && context.standing === "fresh"
  const idleMs = self.idleMs + (idle ? Math.max(0, nowMs - self.activeUntilMs) : 0)
  const onSchedule = context.standing === "queued" && gap > 0
  return [
    {
      ...self,
      inFlight: self.inFlight + 1,
      unanswered: self.unanswered + 1,
      sent: self.sent + 1,
      idleMs,
      lastSlotMs: onSchedule ? Math.min(nowMs, Math.max(self.lastSlotMs + gap, nowMs - CATCH_UP_MS)) : nowMs
    },
    {
      episode: self.episode,
      busyMs: nowMs - idleMs,
      admitted: self.sent - self.refused,
      others: self.inFlight,
      pace: 1 / gap,
      statedPace: context.statedPace
    }
  ]
}

/** The call's headers came, or it ended without any. */
export const answer = (self: Pacer, accepted: boolean): Pacer => ({
  ...self,
  unanswered: self.unanswered - 1,
  accepted: self.accepted + (accepted ? 1 : 0)
})

export const end = (self: Pacer, nowMs: number): Pacer => ({
  ...self,
  inFlight: self.inFlight - 1,
  activeUntilMs: Math.max(self.activeUntilMs, nowMs)
})

export interface Throttle {
  readonly retryAfterMs: number | undefined
  /** `stated`: the headers account for it. `full`: the server said that it has no free slot. */
  readonly cause: "stated" | "full" | "unknown"
}

/** Takes in a 429, and gives the time for which everyone must pause. Only the first of an episode slows the pace. */
export const refuse = (self: Pacer, nowMs: number, stamp: Stamp, throttle: Throttle): readonly [Pacer, number] => {
  const first = stamp.episode === self.episode
  const full = throttle.cause === "full"
  const search = first && throttle.cause !== "stated" ? Search.refused(self.search, stamp, full) : self.search
  // Meeting a known cap says nothing against the pace, and the end of a call is all that there is to wait for.
  const knownCap =
    search.finding?.kind === "concurrency" &&
    (full || (self.search.finding?.kind === "concurrency" && search.doubts === 0))
  const streak = !first ? self.streak : self.accepted === 0 ? self.streak + 1 : 1
  const ownPauseMs = knownCap && stamp.others > 0 ? 0 : Math.min(FIRST_PAUSE_MS * 2 ** (streak - 1), LONGEST_PAUSE_MS)
  const pauseMs = throttle.retryAfterMs ?? ownPauseMs
  return [
    {
      ...self,
      refused: self.refused + 1,
      activeUntilMs: Math.max(self.activeUntilMs, nowMs + pauseMs),
      accepted: first && !knownCap ? 0 : self.accepted,
      episode: self.episode + (first ? 1 : 0),
      streak,
      refusalMs: Math.min(nowMs - self.idleMs - stamp.busyMs, BLIND_GAP_MS),
      search
    },
    pauseMs
  ]
}
