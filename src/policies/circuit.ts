/** Runs Effects through the breaker's state machine. */
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Breaker from "../core/breaker.js"
import { CircuitOpen } from "../llm/LlmError.js"
import type { BreakerState } from "../llm/Route.js"

/** Lets a guarded call say how it is getting on. */
export interface Trial {
  /** Restarts the clock for slow calls, so that time in a queue does not count. */
  readonly sent: () => void
  /** Output is coming. That is enough for a probe, which might otherwise keep a healthy route shut for minutes. */
  readonly alive: () => void
}

export interface Circuit {
  readonly guard: <A, E, R>(
    judge: (error: E) => Breaker.Verdict,
    run: (trial: Trial) => Effect.Effect<A, E, R>
  ) => Effect.Effect<A, E | CircuitOpen, R>
  readonly state: Effect.Effect<BreakerState>
}

const tagOf = (error: unknown): string =>
  Predicate.hasProperty(error, "_tag") && typeof error._tag === "string" ? error._tag : "failures"

export const makeCircuit = (
  route: string,
  settings: Breaker.Settings & { readonly slowCallMs: number },
  onOpen: (error: CircuitOpen) => void
): Circuit => {
  let breaker = Breaker.initial

  const refusal = ({ state, untilMs, openedBy }: Breaker.Tripped, nowMs: number) =>
    new CircuitOpen({
      route,
      openedBy,
      detail: state === "open" ? "" : "another call is probing it",
      retryAfter: Duration.millis(state === "open" ? untilMs - nowMs : Math.min(untilMs - nowMs, settings.cooldownMs))
    })

  const record = (nowMs: number, generation: number, verdict: Breaker.Verdict, cause: string): void => {
    const before = breaker
    breaker = Breaker.record(before, nowMs, settings, { generation, verdict, cause })
    if (breaker.state === "open" && before.state !== "open") onOpen(refusal(breaker, nowMs))
  }

  return {
    guard: <A, E, R>(judge: (error: E) => Breaker.Verdict, run: (trial: Trial) => Effect.Effect<A, E, R>) =>
      Effect.uninterruptibleMask((restore) =>
        Effect.clockWith((clock): Effect.Effect<A, E | CircuitOpen, R> => {
          const now = () => clock.unsafeCurrentTimeMillis()
          let sentAtMs = now()
          if (breaker.state !== "closed") {
            const probing = Breaker.probe(breaker, sentAtMs, settings)
            if (probing === undefined) return Effect.fail(refusal(breaker, sentAtMs))
            breaker = probing
          }
          const { generation, state } = breaker
          const trial: Trial = {
            sent: () => {
              sentAtMs = now()
            },
            alive: () => {
              if (state === "halfOpen" && settings.slowCallMs === Infinity) record(now(), generation, "success", "")
            }
          }
          return Effect.flatMap(Effect.exit(restore(Effect.suspend(() => run(trial)))), (exit) => {
            const nowMs = now()
            if (Exit.isSuccess(exit)) {
              record(nowMs, generation, nowMs - sentAtMs > settings.slowCallMs ? "failure" : "success", "slow calls")
            } else {
              const error = Cause.failureOption(exit.cause)
              const verdict = Option.match(error, { onNone: () => "ignored" as const, onSome: judge })
              record(nowMs, generation, verdict, tagOf(Option.getOrUndefined(error)))
            }
            return exit
          })
        })
      ),

    state: Effect.map(Clock.currentTimeMillis, (nowMs): BreakerState => {
      if (breaker.state === "closed") return { state: "closed", openedBy: undefined, retryAfter: undefined }
      const { openedBy, untilMs } = breaker
      return breaker.state === "open" && nowMs < untilMs
        ? { state: "open", openedBy, retryAfter: Duration.millis(untilMs - nowMs) }
        : { state: "halfOpen", openedBy, retryAfter: undefined }
    })
  }
}
