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
  /** In calls, not time: a busy route's past cannot hide an outage, and slow failures on a quiet one add up. */
  readonly window: number
  readonly cooldownMs: number
  readonly maxCooldownMs: number
  readonly probes: number
  readonly probeTimeoutMs: number
}

/** `ignored` says nothing about the route's health. `fatal` opens the circuit at once. */
export type Verdict = "success" | "failure" | "fatal" | "ignored"

/** The error that opened the circuit. */
export interface Cause {
  readonly tag: string
  readonly detail: string
}

export type Breaker = { readonly generation: number } & (
  | {
      readonly state: "closed"
      /** Results are numbered from 1; `failures` has the numbers of the latest failed ones. */
      readonly calls: number
      readonly failures: ReadonlyArray<number>
    }
  | { readonly state: "open"; readonly untilMs: number; readonly cooldownMs: number; readonly cause: Cause }
  | {
      readonly state: "halfOpen"
      readonly probing: number
      /** When the probes are given up for lost, and others may go. */
      readonly untilMs: number
      readonly cooldownMs: number
      readonly cause: Cause
    }
)

export const initial: Breaker = { state: "closed", generation: 0, calls: 0, failures: [] }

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

export interface Result {
  readonly generation: number
  readonly verdict: Verdict
  readonly cause: Cause
  /** How long the provider said that a fatal error will last. */
  readonly lastsMs: number
}

export const record = (self: Breaker, nowMs: number, settings: Settings, result: Result): Breaker => {
  const { verdict, cause } = result
  if (result.generation !== self.generation || self.state === "open") return self
  const generation = self.generation + 1
  const open = (cooldownMs: number): Breaker => ({
    state: "open",
    generation,
    untilMs: nowMs + cooldownMs,
    cooldownMs,
    cause
  })
  const longestMs = Math.max(settings.cooldownMs, settings.maxCooldownMs)

  if (verdict === "fatal") return open(Math.max(longestMs, result.lastsMs))
  if (self.state === "halfOpen") {
    if (verdict === "ignored") return { ...self, probing: Math.max(0, self.probing - 1) }
    return verdict === "success" ? { ...initial, generation } : open(Math.min(2 * self.cooldownMs, longestMs))
  }
  if (verdict === "ignored") return self

  const calls = self.calls + 1
  if (verdict === "success") return { ...self, calls }
  const size = Math.max(settings.window, settings.minimumCalls)
  const failures = [...self.failures.filter((call) => call > calls - size), calls]
  const trips = calls >= settings.minimumCalls && failures.length >= settings.failureRate * Math.min(calls, size)
  return trips ? open(settings.cooldownMs) : { ...self, calls, failures }
}
