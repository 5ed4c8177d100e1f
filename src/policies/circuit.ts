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
import { andFinally } from "../llm/guarded.js"
import { retryAfterMs } from "../llm/hints.js"
import type { Listener, Signal } from "../llm/Invocation.js"
import { CircuitOpen, RouteError } from "../llm/LlmError.js"
import type { BreakerState } from "../llm/Route.js"

export interface Settings extends Breaker.Settings {
  readonly slowCallMs: number
}

/** Rules on a typed error. `silentForMs` is how long the call had heard nothing at all since it was sent. */
export type Judge<E> = (error: E, silentForMs: number) => Breaker.Verdict

const isRouteError = Schema.is(RouteError)

/** Only our own errors are known to keep secrets out of their detail. */
const causeOf = (error: unknown): Breaker.Cause => ({
  tag: Predicate.hasProperty(error, "_tag") && typeof error._tag === "string" ? error._tag : "failures",
  detail: isRouteError(error) ? error.detail : ""
})

const slow: Breaker.Cause = { tag: "slow calls", detail: "" }

/** One admitted call. If it is given the call's signals, time in a queue does not count against it. */
export class Trial implements Listener {
  private readonly generation: number
  private readonly probing: boolean
  private sentAtMs: number
  private heard = false

  constructor(
    private readonly circuit: Circuit,
    private readonly clock: Clock.Clock
  ) {
    this.generation = circuit.breaker.generation
    this.probing = circuit.breaker.state === "halfOpen"
    this.sentAtMs = clock.unsafeCurrentTimeMillis()
  }

  notify(signal: Signal): void {
    if (signal._tag !== "Ended") this.heard = signal._tag !== "Sent"
    if (signal._tag === "Sent") this.sentAtMs = this.clock.unsafeCurrentTimeMillis()
    // A probe need not finish, or a long reply would keep a healthy route shut for minutes.
    if (signal._tag === "Output" && this.probing && this.circuit.settings.slowCallMs === Infinity) this.rule("success")
  }

  /** A defect is a failure, and an interruption counts for neither side. */
  end<A, E>(exit: Exit.Exit<A, E>, judge: Judge<E>): Exit.Exit<A, E> {
    const sentForMs = this.clock.unsafeCurrentTimeMillis() - this.sentAtMs
    if (Exit.isSuccess(exit)) {
      this.rule(sentForMs > this.circuit.settings.slowCallMs ? "failure" : "success")
      return exit
    }
    const verdict = Option.match(Cause.failureOption(exit.cause), {
      onNone: (): Breaker.Verdict => (Cause.isInterruptedOnly(exit.cause) ? "ignored" : "failure"),
      onSome: (error) => judge(error, this.heard ? 0 : sentForMs)
    })
    if (verdict === "ignored") this.rule(verdict)
    else this.rule(verdict, causeOf(Cause.squash(exit.cause)), retryAfterMs(Cause.squash(exit.cause)))
    return exit
  }

  private rule(verdict: Breaker.Verdict, cause = slow, lastsMs = 0): void {
    this.circuit.record(this.clock, { generation: this.generation, verdict, cause, lastsMs })
  }
}

export class Circuit {
  breaker = Breaker.initial

  constructor(
    private readonly route: string,
    readonly settings: Settings,
    private readonly onOpen: (error: CircuitOpen) => void
  ) {}

  readonly state: Effect.Effect<BreakerState> = Effect.map(Clock.currentTimeMillis, (nowMs) => {
    const { breaker } = this
    if (breaker.state === "closed") return { state: "closed", openedBy: undefined, retryAfter: undefined }
    const openedBy = breaker.cause.tag
    return breaker.state === "open" && nowMs < breaker.untilMs
      ? { state: "open", openedBy, retryAfter: Duration.millis(breaker.untilMs - nowMs) }
      : { state: "halfOpen", openedBy, retryAfter: undefined }
  })

  guard<A, E, R>(
    clock: Clock.Clock,
    judge: Judge<E>,
    run: (trial: Trial) => Effect.Effect<A, E, R>
  ): Effect.Effect<A, E | CircuitOpen, R> {
    return Effect.uninterruptibleMask((restore): Effect.Effect<A, E | CircuitOpen, R> => {
      if (this.breaker.state !== "closed") {
        const nowMs = clock.unsafeCurrentTimeMillis()
        const probing = Breaker.probe(this.breaker, nowMs, this.settings)
        if (probing === undefined) return Effect.fail(this.refusal(this.breaker, nowMs))
        this.breaker = probing
      }
      const trial = new Trial(this, clock)
      return andFinally(restore(run(trial)), (exit) => trial.end(exit, judge))
    })
  }

  record(clock: Clock.Clock, result: Breaker.Result): void {
    const nowMs = clock.unsafeCurrentTimeMillis()
    const wasOpen = this.breaker.state === "open"
    this.breaker = Breaker.record(this.breaker, nowMs, this.settings, result)
    if (this.breaker.state === "open" && !wasOpen) this.onOpen(this.refusal(this.breaker, nowMs))
  }

  private refusal({ state, untilMs, cause }: Breaker.Tripped, nowMs: number): CircuitOpen {
    const waitMs = state === "open" ? untilMs - nowMs : Math.min(untilMs - nowMs, this.settings.cooldownMs)
    return new CircuitOpen({
      route: this.route,
      openedBy: cause.tag,
      detail: cause.detail,
      retryAfter: Duration.millis(waitMs)
    })
  }
}
