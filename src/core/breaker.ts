/**
 * A circuit breaker's states and moves.
 *
 *     closed ── failure rate, or a fatal error ──▶ open ── cooldown ──▶ half-open ── probe succeeds ──▶ closed
 *                                                   ▲──────────── probe fails ─────┘
 *
 * Each move starts a new generation, and a result counts only in the generation that admitted its call.
 */

export interface Settings {
  readonly failureRate: number
  readonly minimumCalls: number
  readonly windowMs: number
  readonly cooldownMs: number
  readonly maxCooldownMs: number
  readonly probes: number
  readonly probeTimeoutMs: number
}

/** `ignored` says nothing about the route's health. `fatal` opens the circuit at once. */
export type Verdict = "success" | "failure" | "fatal" | "ignored"

/** The latest results, oldest first, as runs of one kind: a healthy route needs one entry however busy it is. */
interface Run {
  readonly failed: boolean
  readonly calls: number
  readonly sinceMs: number
}

export type Breaker = { readonly generation: number } & (
  | { readonly state: "closed"; readonly runs: ReadonlyArray<Run> }
  | { readonly state: "open"; readonly untilMs: number; readonly cooldownMs: number; readonly openedBy: string }
  | {
      readonly state: "halfOpen"
      readonly probing: number
      /** When the probes are given up for lost, and others may go. */
      readonly untilMs: number
      readonly cooldownMs: number
      readonly openedBy: string
    }
)

export const initial: Breaker = { state: "closed", generation: 0, runs: [] }

/** The window holds at most this many times `minimumCalls`, so a busy route's past cannot hide an outage. */
const WINDOW_CALLS = 3
/** Results leave the window in slices of this share of it. */
const SLICE = 0.1

export type Tripped = Exclude<Breaker, { state: "closed" }>

/** The next state if a call may go as a probe, and otherwise `undefined`. A call's ticket is the generation. */
export const probe = (self: Tripped, nowMs: number, settings: Settings): Breaker | undefined => {
  if (nowMs >= self.untilMs) {
    // Overdue probes keep their generation: a slow answer is still news of this outage.
    const generation = self.generation + (self.state === "open" ? 1 : 0)
    return { ...self, state: "halfOpen", generation, probing: 1, untilMs: nowMs + settings.probeTimeoutMs }
  }
  return self.state === "halfOpen" && self.probing < settings.probes
    ? { ...self, probing: self.probing + 1 }
    : undefined
}

const remember = (runs: ReadonlyArray<Run>, nowMs: number, failed: boolean, settings: Settings): Array<Run> => {
  const last = runs.at(-1)
  const extend = last?.failed === failed && nowMs - last.sinceMs < SLICE * settings.windowMs
  const all = extend
    ? runs.with(-1, { ...last, calls: last.calls + 1 })
    : [...runs, { failed, calls: 1, sinceMs: nowMs }]
  const kept: Array<Run> = []
  let room = WINDOW_CALLS * settings.minimumCalls
  for (const run of all.reverse()) {
    if (room === 0 || nowMs - run.sinceMs > settings.windowMs) break
    kept.push(run.calls <= room ? run : { ...run, calls: room })
    room -= Math.min(room, run.calls)
  }
  return kept.reverse()
}

const trips = (runs: ReadonlyArray<Run>, { minimumCalls, failureRate }: Settings): boolean => {
  const calls = runs.reduce((sum, run) => sum + run.calls, 0)
  const failures = runs.reduce((sum, run) => sum + (run.failed ? run.calls : 0), 0)
  return calls >= minimumCalls && failures >= failureRate * calls
}

export const record = (
  self: Breaker,
  nowMs: number,
  settings: Settings,
  result: { readonly generation: number; readonly verdict: Verdict; readonly cause: string }
): Breaker => {
  const { verdict, cause: openedBy } = result
  if (result.generation !== self.generation || self.state === "open") return self
  const generation = self.generation + 1
  const open = (cooldownMs: number): Breaker => ({
    state: "open",
    generation,
    untilMs: nowMs + cooldownMs,
    cooldownMs,
    openedBy
  })
  const longestMs = Math.max(settings.cooldownMs, settings.maxCooldownMs)

  if (verdict === "fatal") return open(longestMs)
  if (self.state === "halfOpen") {
    if (verdict === "ignored") return { ...self, probing: Math.max(0, self.probing - 1) }
    return verdict === "success"
      ? { state: "closed", generation, runs: [] }
      : open(Math.min(2 * self.cooldownMs, longestMs))
  }
  if (verdict === "ignored") return self
  const runs = remember(self.runs, nowMs, verdict === "failure", settings)
  return verdict === "failure" && trips(runs, settings) ? open(settings.cooldownMs) : { ...self, runs }
}
