/**
 * Spaces calls out where the buckets cannot be trusted: at the start, after a 429, and under a hidden limit.
 *
 * A refusal comes back much sooner than a reply, so a burst that is spread out even slightly meets only the first
 * few of its 429s. While calls are unanswered, the gap between sends is
 *
 *     500 ms ÷ √unanswered    until one is accepted (failures never widen the start)
 *      25 ms ÷ √accepted      after that
 *
 * On a busy machine refusals are slow too, so the unanswered calls are also held to a share of the accepted ones.
 * A call that finds none unanswered goes at once, so a quick provider or a lone caller is never held back.
 */
import * as Search from "./search.js"

/** A call has just come, has had to wait, or can wait no longer. */
export type Standing = "fresh" | "queued" | "hurried"

export interface Context {
  /** False where there are no headers to wait for, so that given limits are open from the first call. */
  readonly startsBlind: boolean
  /** The user has given limits or a tier, so the blind start need only wait briefly for the first answer. */
  readonly informed: boolean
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

export interface Throttle {
  readonly retryAfterMs: number | undefined
  /** `stated`: the headers account for it. `full`: the server said that it has no free slot. */
  readonly cause: "stated" | "full" | "unknown"
}

const BLIND_GAP_MS = 500
const BLIND_CALLS = 64
const RAMP_GAP_MS = 25
/** This share of the accepted calls may be unanswered with no gap, which bounds what an overshoot can cost. */
const FREE_SHARE = 0.01
/** Past this many unanswered calls, only as many again go in each `WINDOW_MS`. */
const WINDOW_CALLS = 8
const WINDOW_SHARE = 0.15
const WINDOW_MS = 1000
/** How much of a late timer's delay is made up by the next calls. */
const CATCH_UP_MS = 10
/** The pause after a 429 that names no wait; it doubles while nothing gets through. */
const FIRST_PAUSE_MS = 250
const LONGEST_PAUSE_MS = 15_000
const MEMORY_MS = 300_000

/** Its counters change three times in each call, so it is updated in place. */
export class Pacer {
  inFlight = 0
  /** In all. */
  refused = 0
  /** 429s for calls sent before the first of them was known belong to one episode. */
  episode = 0
  private sent = 0
  private unanswered = 0
  /** Since the start, or since the last episode began. */
  private accepted = 0
  /** Episodes in a row with nothing accepted in between. */
  private streak = 0
  /** How long the last 429 took to come back. */
  private refusalMs = 0
  /** The last send as the schedule has it, which is a little before it happened if the timer was late. */
  private lastSlotMs = -Infinity
  /** When the last call ended, or the last pause ends. */
  private activeUntilMs = 0
  private idleMs = 0
  /** A moving average of the time between sends. */
  private sendGapMs = 0
  private lastSentAtMs = 0
  private lastRefusedAtMs = 0
  private search = Search.initial

  /** What holds the next call back, and for how long if no answer comes first; `undefined` if nothing does. */
  obstacle(nowMs: number, context: Context): Wait | undefined {
    if (this.isOutdated(nowMs, context)) {
      this.search = Search.initial
      this.refusalMs = 0
    }
    if (this.inFlight >= Search.concurrency(this.search, this.mark(nowMs))) return { waitMs: Infinity, on: "hidden" }
    const gapMs = this.gapMs(nowMs, context)
    const waitMs = gapMs === 0 ? 0 : Math.ceil(Math.min(this.lastSlotMs, nowMs) + gapMs - nowMs)
    return waitMs > 0 ? { waitMs, on: this.search.finding?.kind === "rate" ? "hidden" : "start" } : undefined
  }

  send(nowMs: number, context: Context): Stamp {
    const gapMs = this.gapMs(nowMs, context)
    const fresh = context.standing === "fresh"
    if (fresh && this.inFlight === 0) this.idleMs += Math.max(0, nowMs - this.activeUntilMs)
    this.lastSlotMs =
      fresh || gapMs === 0 ? nowMs : Math.min(nowMs, Math.max(this.lastSlotMs + gapMs, nowMs - CATCH_UP_MS))
    this.sendGapMs += (Math.min(nowMs - this.lastSentAtMs, 4 * this.sendGapMs + RAMP_GAP_MS) - this.sendGapMs) / 3
    this.lastSentAtMs = nowMs
    const { busyMs, admitted } = this.mark(nowMs)
    const { episode, inFlight: others } = this
    this.sent += 1
    this.inFlight += 1
    this.unanswered += 1
    return {
      episode,
      busyMs,
      admitted,
      others,
      pace: 1 / Math.max(gapMs, this.sendGapMs),
      statedPace: context.statedPace
    }
  }

  /** The call's headers came, or it ended without any. */
  answer(accepted: boolean): void {
    this.unanswered -= 1
    if (accepted) this.accepted += 1
  }

  end(nowMs: number): void {
    this.inFlight -= 1
    this.activeUntilMs = Math.max(this.activeUntilMs, nowMs)
  }

  /** Takes in a 429, and gives the time for which everyone must pause. Only the first of an episode slows the pace. */
  refuse(nowMs: number, stamp: Stamp, { retryAfterMs, cause }: Throttle): number {
    const first = stamp.episode === this.episode
    const wasCapped = this.search.finding?.kind === "concurrency"
    if (first && cause !== "stated") this.search = Search.refused(this.search, stamp, cause === "full")
    // Meeting a known cap says nothing against the pace, and the end of a call is all that there is to wait for.
    const { finding, strays } = this.search
    const knownCap = finding?.kind === "concurrency" && stamp.others > 0 && (cause === "full" || wasCapped)
    if (first) {
      this.episode += 1
      this.streak = this.accepted === 0 ? this.streak + 1 : 1
      if (!knownCap && strays === undefined) this.accepted = 0
    }
    const pauseMs = retryAfterMs ?? (knownCap ? 0 : Math.min(FIRST_PAUSE_MS * 2 ** (this.streak - 1), LONGEST_PAUSE_MS))
    this.refused += 1
    this.lastRefusedAtMs = nowMs
    this.refusalMs = Math.min(this.mark(nowMs).busyMs - stamp.busyMs, BLIND_GAP_MS)
    this.activeUntilMs = Math.max(this.activeUntilMs, nowMs + pauseMs)
    return pauseMs
  }

  /** What 429s taught is dropped after a quiet spell, and when the provider states a higher limit. */
  private isOutdated(nowMs: number, { standing, statedPace }: Context): boolean {
    if (statedPace > (this.search.last?.statedPace ?? Infinity) && statedPace < Infinity) return true
    return (
      standing === "fresh" &&
      this.refused > 0 &&
      this.inFlight < Search.concurrency(this.search, this.mark(nowMs)) / 2 &&
      nowMs - this.lastRefusedAtMs > MEMORY_MS
    )
  }

  private mark(nowMs: number): Search.Mark {
    return { busyMs: nowMs - this.idleMs, admitted: this.sent - this.refused }
  }

  private gapMs(nowMs: number, context: Context): number {
    return this.search.finding?.kind === "rate"
      ? 1 / Search.rate(this.search, this.mark(nowMs))
      : this.rampGapMs(context)
  }

  private rampGapMs({ standing, startsBlind, informed, refillPace }: Context): number {
    const { accepted, unanswered, episode } = this
    if (standing === "hurried" || (episode === 0 && !startsBlind)) return 0
    const free = accepted * FREE_SHARE
    const releasing = episode > 0 && standing === "queued" && free < 1
    if (unanswered <= free && !releasing) return 0
    if (accepted === 0 && unanswered > 0 && this.search.finding === undefined) {
      if (informed && episode === 0 && unanswered > 1) return RAMP_GAP_MS / Math.sqrt(unanswered)
      return unanswered < BLIND_CALLS ? BLIND_GAP_MS / Math.sqrt(unanswered) : Infinity
    }
    // Once a refusal has been timed, few calls go in the time that the next would take to come back.
    const spreadMs = Math.max(RAMP_GAP_MS / Math.sqrt(Math.max(1, accepted)), this.refusalMs / (1 + 2 * free))
    const window = WINDOW_CALLS + WINDOW_SHARE * accepted
    const gapMs = unanswered < window ? spreadMs : Math.max(spreadMs, WINDOW_MS / window)
    // Slower than the stated limits refill, a full bucket would overflow.
    return refillPace === Infinity ? gapMs : Math.min(gapMs, 0.5 / refillPace)
  }
}
