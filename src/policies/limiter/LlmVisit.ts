/** One `Llm` call at the gate: it turns the call's signals and its exit into what the quota needs to know. */
import * as Cause from "effect/Cause"
import type * as Clock from "effect/Clock"
import type * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import { MINUTE_MS, type Readings, zero } from "../../core/amounts.js"
import type { Caller } from "../../llm/Caller.js"
import type { Handler } from "../../llm/Handler.js"
import { retryAfterMs } from "../../llm/hints.js"
import { type Invocation, observe, type Signal } from "../../llm/Invocation.js"
import { type LlmError, RateLimited, Unavailable } from "../../llm/LlmError.js"
import { measure, type Size, tokensInOutput } from "../../llm/measure.js"
import { promptTokens, type Reply, type Usage } from "../../llm/Reply.js"
import type { Outcome, Permit, Quote } from "./Admission.js"
import type { Gate, Terms, Visit } from "./Gate.js"
import type { Meter } from "./Meter.js"

/** What the calls of one policy have in common. */
export interface Post {
  readonly inner: Handler
  readonly gate: Gate
  readonly meter: Meter
  readonly terms: Terms
}

const throttleOf = (error: unknown): Outcome["throttled"] => {
  if (error instanceof RateLimited)
    return { retryAfterMs: retryAfterMs(error), full: error.limits.includes("concurrency") }
  return error instanceof Unavailable && error.saturated ? { retryAfterMs: retryAfterMs(error), full: true } : undefined
}

/** What a 429 with no limit headers says in their place: the size of a limit, and that it is spent. */
const readingsIn = ({ limits: [hit], perMinute }: RateLimited): Readings =>
  hit === undefined || hit === "concurrency" || perMinute === undefined
    ? {}
    : { [hit]: { limit: perMinute, windowMs: MINUTE_MS, least: 0, most: 0 } }

export class LlmVisit implements Visit<Reply, LlmError, never> {
  private readonly size: Size
  private sentAtMs: number | undefined
  private usage: Usage | undefined
  private characters = 0

  constructor(
    private readonly post: Post,
    private readonly invocation: Invocation
  ) {
    this.size = measure(invocation.request)
  }

  get terms(): Terms {
    return this.post.terms
  }

  get caller(): Caller {
    return this.invocation.caller
  }

  get handOverAtMs(): number | undefined {
    return this.invocation.handOverAtMs
  }

  quote(nowMs: number): Quote {
    return this.post.meter.quote(this.size, this.invocation.request.maxTokens, nowMs)
  }

  get clock(): Clock.Clock {
    return this.invocation.clock
  }

  run(permit: Permit): Effect.Effect<Reply, LlmError> {
    return this.post.inner.run(observe(this.invocation, (signal) => this.hear(permit, signal)))
  }

  outcome(permit: Permit, exit: Exit.Exit<Reply, unknown>): Outcome {
    if (this.sentAtMs === undefined) return { used: zero, accepted: false }
    const { meter } = this.post
    const { maxTokens } = this.invocation.request
    const { input } = permit.used
    if (Exit.isSuccess(exit)) {
      const { outputTokens } = exit.value.usage
      meter.learnOutput(maxTokens, outputTokens)
      return { used: meter.amounts(input, outputTokens, maxTokens), accepted: true }
    }
    const error = Option.getOrUndefined(Cause.failureOption(exit.cause))
    const throttled = throttleOf(error)
    if (error instanceof RateLimited && this.post.inner.routes.length === 1) {
      this.post.gate.admission.hear(permit, { ...readingsIn(error), ...permit.readings })
    }
    if (throttled !== undefined) return { used: zero, accepted: false, throttled }
    // A call that was turned away or never connected costs a request. One that began, or that we gave up on, costs what it had used.
    if (
      error !== undefined &&
      permit.accepted !== true &&
      (permit.readings !== undefined || error instanceof Unavailable)
    ) {
      return { used: { ...zero, requests: 1 }, accepted: false }
    }
    const output = Math.max(this.usage?.outputTokens ?? 0, tokensInOutput(this.characters))
    return { used: meter.amounts(input, output, maxTokens), accepted: false }
  }

  private hear(permit: Permit, signal: Signal): void {
    const { inner, gate } = this.post
    switch (signal._tag) {
      case "Sent":
        this.sentAtMs = this.clock.unsafeCurrentTimeMillis()
        break
      case "Headers":
        // Around a chain, the headers describe several quotas and none of them is this one.
        gate.admission.hear(permit, inner.routes.length === 1 ? signal.readings : {})
        // A failure is left for `outcome`, or the next call could slip out before its pause begins.
        if (signal.accepted) gate.admission.answer(permit, this.clock.unsafeCurrentTimeMillis(), true)
        gate.changed()
        break
      case "Usage":
        this.count(permit, signal.usage)
        break
      case "Output":
        this.characters += signal.characters
    }
  }

  private count(permit: Permit, usage: Usage): void {
    const { gate, meter } = this.post
    const before = this.usage
    this.usage = usage
    if (usage.estimated || (before !== undefined && promptTokens(before) === promptTokens(usage))) return
    if (promptTokens(usage) > 0) meter.learnInput(this.size, usage, this.sentAtMs ?? 0)
    gate.admission.revise(
      permit,
      meter.amounts(meter.inputOf(usage), permit.used.output, this.invocation.request.maxTokens)
    )
    gate.changed()
  }
}
