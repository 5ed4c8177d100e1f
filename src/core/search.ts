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
 *
 * Some 429s are strays, from a provider that is short of capacity, and slowing down does not stop them. When the
 * plateau is refused twice running it is lifted for one span. A real limit admits no more for that; if the provider
 * does, the refusals are strays, and only their pauses are obeyed.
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
  /** The calls per millisecond that were being sent. */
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
  /** Refusals in a row that the finding should have prevented. */
  readonly misses: number
  /** A cap on concurrency was tried and did not hold. */
  readonly capRefuted: boolean
  /** The rate that was lifted for this span, to see whether it was real. */
  readonly lifted: number | undefined
  /** Set while refusals are taken for strays: since when, and for about how many more. */
  readonly strays: { readonly since: Mark; readonly trust: number } | undefined
}

export const initial: Search = {
  last: undefined,
  finding: undefined,
  misses: 0,
  capRefuted: false,
  lifted: undefined,
  strays: undefined
}

const DEEPEST_CUT = 0.7
const SLICE_MS = 1000
const FEW_CALLS = 6
const MANY_CALLS = 15
const STRAYS_TRUSTED = 50
const HORIZON_GROWTH = 6
const FARTHEST: Mark = { busyMs: 40_000, admitted: 150 }

const between = (from: Mark | undefined, to: Mark): Mark => ({
  admitted: to.admitted - (from?.admitted ?? 0),
  busyMs: Math.max(1, to.busyMs - (from?.busyMs ?? 0))
})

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

/** A rate that has passed its test keeps most of what was known of it: one short span is a poor measure. */
const retested = (plateau: number): Finding => ({
  kind: "rate",
  plateau: 0.95 * plateau,
  step: 0.5 * plateau,
  horizon: FARTHEST
})

const capAt = (calls: number, horizon: Mark): Finding => ({ kind: "concurrency", plateau: calls, step: 1, horizon })

/** Calls on their way to and from the server count here and not there, so a cap seems to vary by about this many. */
const blurOf = (cap: number): number => Math.floor(cap / 16)

const underCap = (self: Search, cap: number, refusal: Refusal, lasted: Mark): Search => {
  const { others } = refusal
  const missed = others < cap && lasted.admitted < 4 * cap
  const capRefuted = missed && (self.misses > blurOf(cap) || others < 0.8 * cap)
  // Under a cap that was wrong, or that probes have left far behind, the span measures nothing.
  if (capRefuted || others === 0 || others > 1.2 * cap + 1) return { ...initial, last: refusal, capRefuted }
  return {
    ...initial,
    last: refusal,
    finding: capAt(others, horizonAfter(lasted, others)),
    misses: missed ? self.misses + 1 : 0
  }
}

const underRate = (self: Search, { plateau, step }: Finding, refusal: Refusal, lasted: Mark): Search => {
  const missed = rate(self, refusal) < plateau + step / 4
  const next = { ...self, last: refusal, misses: missed ? self.misses + 1 : 0 }
  const measured = findRate(lasted, refusal)
  // One short span is too little to cut deeper on.
  const finding = { ...measured, plateau: Math.max(measured.plateau, DEEPEST_CUT * plateau) }
  return next.misses < 2 ? { ...next, finding } : { ...next, finding: undefined, misses: 0, lifted: finding.plateau }
}

const unbound = (self: Search, refusal: Refusal, lasted: Mark): Search => {
  const { last, lifted } = self
  const { pace, statedPace } = refusal
  const next = { ...self, last: refusal, lifted: undefined }
  if (lifted !== undefined) {
    const strays = (lasted.admitted - 2) / lasted.busyMs > 1.5 * lifted
    return strays
      ? { ...next, strays: { since: refusal, trust: STRAYS_TRUSTED } }
      : { ...next, finding: retested(lifted) }
  }
  const sinceMs = last === undefined ? Math.min(lasted.busyMs, SLICE_MS) : lasted.busyMs
  if (2 * statedPace < pace && lasted.admitted <= 1 + statedPace * (sinceMs + SLICE_MS)) {
    // The likeliest hidden limit is the stated one, enforced over a second rather than a minute.
    // There is little above it to probe for, so the step is tiny.
    return {
      ...next,
      finding: { kind: "rate", plateau: 0.99 * statedPace, step: 1e-5 * statedPace, horizon: FARTHEST }
    }
  }
  // A rare refusal, at a pace that was all but sustained, is cheaper than slowing down.
  const rare = lasted.admitted >= MANY_CALLS && pace < (1.5 * lasted.admitted) / lasted.busyMs
  return last === undefined || rare ? next : { ...next, finding: findRate(lasted, refusal) }
}

/** A real limit may lie behind the strays, so the trust runs out, and quickly when refusals come thick and fast. */
const amongStrays = (
  self: Search,
  { since, trust }: NonNullable<Search["strays"]>,
  refusal: Refusal,
  lasted: Mark
): Search => {
  const left = trust - (lasted.admitted < FEW_CALLS ? 8 : 1)
  if (left > 0) return { ...self, last: refusal, strays: { since, trust: left } }
  const { admitted, busyMs } = between(since, refusal)
  return { ...self, last: refusal, strays: undefined, finding: admitted > 0 ? retested(admitted / busyMs) : undefined }
}

/** `full` is true when the server said that it has no free slot. */
export const refused = (self: Search, refusal: Refusal, full: boolean): Search => {
  const { last, finding } = self
  const { others } = refusal
  const lasted = between(last, refusal)
  if (full && others > 0) return { ...initial, last: refusal, finding: capAt(others, FARTHEST) }
  if (self.strays !== undefined) return amongStrays(self, self.strays, refusal, lasted)
  if (finding?.kind === "concurrency") return underCap(self, finding.plateau, refusal, lasted)
  if (
    last !== undefined &&
    others >= 2 &&
    others <= last.others + blurOf(last.others) &&
    others >= 0.9 * last.others &&
    !self.capRefuted
  ) {
    return { ...initial, last: refusal, finding: capAt(Math.min(others, last.others), horizonAfter(lasted, others)) }
  }
  // Nothing got through, which says that the wait was too short and nothing about a rate.
  if (last !== undefined && lasted.admitted <= 0) return others === 0 ? self : { ...self, last: refusal }
  return finding === undefined ? unbound(self, refusal, lasted) : underRate(self, finding, refusal, lasted)
}
