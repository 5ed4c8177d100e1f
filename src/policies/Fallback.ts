import * as Arr from "effect/Array"
import type * as ConfigError from "effect/ConfigError"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schema from "effect/Schema"
import { enter, type Handler } from "../llm/Handler.js"
import { Llm } from "../llm/Llm.js"
import { AllRoutesFailed, fallsBack, type LlmError, routeErrors } from "../llm/LlmError.js"
import * as Check from "../llm/options.js"
import * as Policy from "./Policy.js"

export interface Options {
  /**
   * Which errors go on to the next route. By default all do but `InvalidRequest` and `OverBudget`. In a chain it is
   * given the error of the route that was tried last.
   */
  readonly when?: ((error: LlmError) => boolean) | undefined
}

const Settings = Schema.Struct({ when: Schema.optional(Check.callback<(error: LlmError) => boolean>()) })

/** The share of the time to the deadline that a route may spend on waiting, which leaves the next one time to answer. */
const PATIENCE = 0.75

/** A later route's 400 may only mean that it lacks a feature, so it is listed with the rest. Our own refusals are final. */
const isFinal = (error: LlmError): boolean => !fallsBack(error) && !("status" in error && error.status !== undefined)

const chain = (first: Handler, second: Handler, when: Options["when"]): Handler => ({
  routes: [...first.routes, ...second.routes],
  run: (invocation) => {
    const { history, caller, clock } = invocation
    const handOverAtMs = history.startedAtMs + Math.floor(PATIENCE * (caller.deadlineMs - history.startedAtMs))
    return Effect.catchAll(enter(first, { ...invocation, handOverAtMs }), (error) => {
      const tooLate = history.delivered || clock.unsafeCurrentTimeMillis() >= caller.deadlineMs
      if (tooLate || !(when?.(Arr.lastNonEmpty(routeErrors(error))) ?? fallsBack(error))) return Effect.fail(error)
      return Effect.mapError(enter(second, invocation), (next) =>
        history.delivered || isFinal(next)
          ? next
          : new AllRoutesFailed({ errors: [...routeErrors(error), ...routeErrors(next)] })
      )
    })
  }
})

/**
 * Tries `that` when all that stands before it has failed, unless a stream has delivered output. Every call starts at
 * the primary, so traffic returns as soon as the primary's breaker lets it. When both fail, the error is one flat
 * `AllRoutesFailed`.
 */
export const to =
  <E, R>(that: Layer.Layer<Llm, E, R>, options?: Options): Policy.Policy<E | ConfigError.ConfigError, R> =>
  (self) =>
    Layer.flatMap(that, (context) =>
      Policy.make((first) =>
        Effect.map(Check.decode("Fallback.to", Settings, options), ({ when }) =>
          chain(first, Context.get(context, Llm).handler, when)
        )
      )(self)
    )
