/**
 * Finds a limit that no header states, from the 429s that it causes. It is either a rate or a number of calls at once.
 *
 * Between two refusals the provider admitted all that it would, so admitted ÷ elapsed is a floor for its rate, and
 * the pace at which we were refused is a ceiling. The search holds a plateau between them, and then probes:
 *
 *     allowance(t) = plateau + step × (t / horizon)³
 *
 * The horizon is a multiple of the time that the last plateau lasted, so probes grow rare as the estimate firms up.
 * Two refusals at the same number of calls in flight, never yet exceeded, point to a cap on concurrency instead.
 */

/** The first refusal of an episode. */
export interface Refusal {
  /** When the refused call was sent, on a clock that stops while there is nothing to send. */
  readonly busyMs: number
  /** Calls admitted before it, in all. */
  readonly admitted: number
  /** Other calls in flight when it was sent. */
  readonly others: number
}

export interface Clues {
  readonly resumeAtMs: number
  /** The calls per millisecond that were allowed when the refused one was sent. */
  readonly pace: number
  /** The calls per millisecond that the stated limits would sustain; `Infinity` if there are none. */
  readonly statedPace: number
  /** The server said that it was full. */
  readonly full: boolean
}

export interface Finding {
  readonly kind: "rate" | "concurrency"
  readonly plateau: number
  readonly step: number
  readonly sinceMs: number
  readonly horizonMs: number
}

export interface Search {
  readonly last: Refusal | undefined
  readonly finding: Finding | undefined
  /** A cap on concurrency was tried and did not stop the refusals. */
  readonly capRefuted: boolean
}

export const initial: Search = { last: undefined, finding: undefined, capRefuted: false }

/** Probes are at most about this far apart, in time or in calls, whichever takes longer. */
const HORIZON_MS = 40_000
const HORIZON_CALLS = 100
const HORIZON_GROWTH = 4

const allowance = ({ plateau, step, sinceMs, horizonMs }: Finding, nowMs: number): number =>
  plateau + step * (Math.max(0, nowMs - sinceMs) / horizonMs) ** 3

/** Calls per millisecond. */
export const rate = ({ finding }: Search, nowMs: number): number =>
  finding?.kind === "rate" ? allowance(finding, nowMs) : Infinity

export const concurrency = ({ finding }: Search, nowMs: number): number =>
  finding?.kind === "concurrency" ? Math.floor(allowance(finding, nowMs)) : Infinity

const longestHorizon = (callsPerMs: number): number => Math.max(HORIZON_MS, HORIZON_CALLS / callsPerMs)

const findRate = (calls: number, spanMs: number, { pace, statedPace, resumeAtMs }: Clues): Finding => {
  const floor = (calls + 0.5) / spanMs
  const ceiling = Math.max(floor, Math.min(pace, 2 * floor))
  // Over a few calls the ceiling is mostly overshoot, so the plateau stays near the floor.
  const plateau = Math.min(statedPace, floor + (0.75 * (ceiling - floor) * calls) / (calls + 60))
  return {
    kind: "rate",
    plateau,
    step: Math.max(ceiling - plateau, 0.03 * plateau),
    sinceMs: resumeAtMs,
    horizonMs: Math.min(HORIZON_GROWTH * spanMs, longestHorizon(plateau))
  }
}

export const refused = (self: Search, refusal: Refusal, clues: Clues): Search => {
  const { last, finding } = self
  const { others } = refusal
  const calls = refusal.admitted - (last?.admitted ?? 0)
  const spanMs = Math.max(1, refusal.busyMs - (last?.busyMs ?? 0))
  // Nothing got through, which says that the wait was too short and nothing about the limit.
  if (last !== undefined && calls <= 0 && others === 0) return self

  const capped = finding?.kind === "concurrency"
  const capFailed = capped && others < finding.plateau && calls < 4 * finding.plateau
  const level = last !== undefined && others >= 2 && others <= last.others && others >= 0.9 * last.others
  const capRefuted = self.capRefuted || capFailed
  const next = (finding: Finding | undefined): Search => ({ last: refusal, finding, capRefuted })

  if (others > 0 && (clues.full || ((capped || level) && !capRefuted))) {
    const plateau = capped ? Math.min(others, Math.ceil(1.5 * finding.plateau)) : others
    const horizonMs = longestHorizon(Math.max(1, calls, others) / spanMs)
    return next({ kind: "concurrency", plateau, step: 1, sinceMs: clues.resumeAtMs, horizonMs })
  }
  if (finding === undefined && clues.statedPace < clues.pace) {
    // The likeliest hidden limit is the stated one, enforced over a second rather than a minute.
    const plateau = 0.98 * clues.statedPace
    return next({
      kind: "rate",
      plateau,
      step: 0.01 * plateau,
      sinceMs: clues.resumeAtMs,
      horizonMs: longestHorizon(plateau)
    })
  }
  return next(last === undefined || calls <= 0 ? finding : findRate(calls, spanMs, clues))
}
