/** Runs Effects through the breaker's state machine. */
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import * as Breaker from "../core/breaker.js"
import { retryAfterMs } from "../llm/hints.js"
import { CircuitOpen, RouteError } from "../llm/LlmError.js"
import type { BreakerState } from "../llm/Route.js"

/** Lets a guarded call say how it is getting on. */
export interface Trial {
  /** Restarts the clock for slow calls, so that time in a queue does not count. */
  readonly sent: () => void
  /** Output is coming. That is enough for a probe, which might otherwise keep a healthy route shut for minutes. */
  readonly alive: () => void
}

export interface Circuit {
  /** `judge` rules on typed errors. A defect is a failure, and an interruption counts for neither side. */
  readonly guard: <A, E, R>(
    judge: (error: E, sentForMs: number) => Breaker.Verdict,
    run: (trial: Trial) => Effect.Effect<A, E, R>
  ) => Effect.Effect<A, E | CircuitOpen, R>
  readonly state: Effect.Effect<BreakerState>
}

/** Only our own errors are known to keep secrets out of their detail. */
const causeOf = (error: unknown): Breaker.Cause => ({
  tag: Predicate.hasProperty(error, "_tag") && typeof error._tag === "string" ? error._tag : "failures",
  detail: isRouteError(error) ? error.detail : ""
})

const isRouteError = Schema.is(RouteError)

const slow: Breaker.Cause = { tag: "slow calls", detail: "" }

export const makeCircuit = (
  route: string,
  settings: Breaker.Settings & { readonly slowCallMs: number },
  onOpen: (error: CircuitOpen) => void
): Circuit => {
  let breaker = Breaker.initial

  const refusal = ({ state, untilMs, cause }: Breaker.Tripped, nowMs: number) =>
    new CircuitOpen({
      route,
      openedBy: cause.tag,
      detail: cause.detail,
      retryAfter: Duration.millis(state === "open" ? untilMs - nowMs : Math.min(untilMs - nowMs, settings.cooldownMs))
    })

  const record = (nowMs: number, generation: number, verdict: Breaker.Verdict, cause = slow, lastsMs = 0): void => {
    const before = breaker
    breaker = Breaker.record(before, nowMs, settings, { generation, verdict, cause, lastsMs })
    if (breaker.state === "open" && before.state !== "open") onOpen(refusal(breaker, nowMs))
  }

  return {
    guard: <A, E, R>(
      judge: (error: E, sentForMs: number) => Breaker.Verdict,
      run: (trial: Trial) => Effect.Effect<A, E, R>
    ) =>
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
              if (state === "halfOpen" && settings.slowCallMs === Infinity) record(now(), generation, "success")
            }
          }
          return Effect.flatMap(Effect.exit(restore(Effect.suspend(() => run(trial)))), (exit) => {
            const nowMs = now()
            if (Exit.isSuccess(exit)) {
              record(nowMs, generation, nowMs - sentAtMs > settings.slowCallMs ? "failure" : "success")
            } else {
              const error = Cause.squash(exit.cause)
              const verdict = Option.match(Cause.failureOption(exit.cause), {
                onNone: (): Breaker.Verdict => (Cause.isInterruptedOnly(exit.cause) ? "ignored" : "failure"),
                onSome: (error) => judge(error, nowMs - sentAtMs)
              })
              record(nowMs, generation, verdict, causeOf(error), retryAfterMs(error))
            }
            return exit
          })
        })
      ),

    state: Effect.map(Clock.currentTimeMillis, (nowMs): BreakerState => {
      if (breaker.state === "closed") return { state: "closed", openedBy: undefined, retryAfter: undefined }
      const { untilMs } = breaker
      const openedBy = breaker.cause.tag
      return breaker.state === "open" && nowMs < untilMs
        ? { state: "open", openedBy, retryAfter: Duration.millis(untilMs - nowMs) }
        : { state: "halfOpen", openedBy, retryAfter: undefined }
    })
  }
}
