/**
 * Finds a limit that no header states, from the 429s that it causes. It is either a rate or a number of calls at once.
 *
 * Between two refusals the provider admitted all that it would, so admitted ÷ elapsed is a floor for its rate, and
 * the pace at which we were refused is a ceiling. The search holds a plateau between them, and then probes:
 *
 *     allowance = plateau + step × progress³
 *
 * Progress reaches 1 at a horizon that is a multiple of what the last plateau lasted, in time and in calls, so probes
 * grow rare as the estimate firms up. Two refusals at one number of calls in flight point to a cap on concurrency.
 */

/** A moment in the life of a quota. */
export interface Mark {
  /** On a clock that stops while there is nothing to send. */
  readonly busyMs: number
  /** Calls sent and not refused, in all. */
  readonly admitted: number
}

/** The sending of the first call to be refused in an episode. */
export interface Refusal extends Mark {
  /** Other calls in flight. */
  readonly others: number
  /** The calls per millisecond that were being allowed. */
  readonly pace: number
  /** The requests per millisecond that the headers state; `Infinity` if they state none. */
  readonly statedPace: number
}

export interface Finding {
  readonly kind: "rate" | "concurrency"
  readonly plateau: number
  readonly step: number
  readonly horizon: Mark
}

export interface Search {
  readonly last: Refusal | undefined
  readonly finding: Finding | undefined
  /** Quick refusals in a row below a supposed cap on concurrency. Two rule it out. */
  readonly doubts: number
}

export const initial: Search = { last: undefined, finding: undefined, doubts: 0 }

const HORIZON_GROWTH = 6
const FARTHEST: Mark = { busyMs: 40_000, admitted: 150 }

const clamp = (value: number, least: number, most: number): number => Math.min(Math.max(value, least), most)

const allowance = (kind: Finding["kind"], { finding, last }: Search, now: Mark): number => {
  if (finding?.kind !== kind || last === undefined) return Infinity
  const { plateau, step, horizon } = finding
  const progress = Math.min(
    (now.busyMs - last.busyMs) / horizon.busyMs,
    (now.admitted - last.admitted) / horizon.admitted
  )
  return plateau + step * Math.max(0, progress) ** 3
}

/** Calls per millisecond. */
export const rate = (self: Search, now: Mark): number => allowance("rate", self, now)

export const concurrency = (self: Search, now: Mark): number => Math.floor(allowance("concurrency", self, now))

const horizonAfter = (lasted: Mark, fewestCalls: number): Mark => ({
  busyMs: Math.min(HORIZON_GROWTH * lasted.busyMs, FARTHEST.busyMs),
  admitted: clamp(HORIZON_GROWTH * lasted.admitted, fewestCalls, FARTHEST.admitted)
})

const findRate = (lasted: Mark, { pace, statedPace }: Refusal): Finding => {
  const calls = lasted.admitted
  // One call in a span means anything from one to two.
  const floor = Math.max(calls, 1.4) / lasted.busyMs
  const ceiling = Math.max(floor, Math.min(pace, 2 * floor))
  // Over a few calls the ceiling is mostly overshoot, so the plateau stays near the floor.
  const plateau = Math.min(statedPace, floor + (0.7 * (ceiling - floor) * calls) / (calls + 200))
  const step = Math.max(Math.min(ceiling - plateau, 0.5 * plateau), 0.03 * plateau)
  return { kind: "rate", plateau, step, horizon: horizonAfter(lasted, 20) }
}

/** `full` is true when the server said that it has no free slot. */
export const refused = (self: Search, refusal: Refusal, full: boolean): Search => {
  const { last, finding } = self
  const { others, pace, statedPace } = refusal
  const calls = refusal.admitted - (last?.admitted ?? 0)
  const lasted = { admitted: calls, busyMs: Math.max(1, refusal.busyMs - (last?.busyMs ?? 0)) }
  // Nothing got through, which says that the wait was too short and nothing about the limit.
  if (last !== undefined && calls <= 0 && others === 0) return self

  // A cap that probes have left far behind was none.
  const cap = finding?.kind === "concurrency" && others <= 1.2 * finding.plateau + 1 ? finding.plateau : undefined
  const below = cap !== undefined && others < cap && calls < 4 * cap
  const doubts = cap === undefined ? self.doubts : !below ? 0 : self.doubts + (others < 0.8 * cap ? 2 : 1)
  const level = last !== undefined && others >= 2 && others <= last.others && others >= 0.9 * last.others
  const next = (finding: Finding | undefined): Search => ({ last: refusal, finding, doubts })

  if (others > 0 && (full || ((cap !== undefined || level) && doubts < 2))) {
    return next({
      kind: "concurrency",
      plateau: others,
      step: 1,
      horizon: full ? FARTHEST : horizonAfter(lasted, others)
    })
  }
  if (finding === undefined && statedPace < pace) {
    // The likeliest hidden limit is the stated one, enforced over a second rather than a minute.
    // There is little above it to probe for, so the step is tiny.
    return next({ kind: "rate", plateau: 0.99 * statedPace, step: 1e-5 * statedPace, horizon: FARTHEST })
  }
  // Under a mistaken cap the provider would have taken more, so that span measures nothing.
  if (finding?.kind === "concurrency") return next(undefined)
  if (last === undefined || calls <= 0) return next(finding)
  return next(findRate(lasted, refusal))
}
