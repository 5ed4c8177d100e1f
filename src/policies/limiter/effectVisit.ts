/** Any Effect at the gate, with its cost as the user states it. */
import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import { type Amounts, zero } from "../../core/amounts.js"
import type { Caller } from "../../llm/Caller.js"
import { isThrottle, retryAfterMs } from "../../llm/hints.js"
import type { Outcome } from "./Admission.js"
import type { Terms, Visit } from "./Gate.js"

export interface Tokens {
  readonly input?: number | undefined
  readonly output?: number | undefined
}

/** One request, and the tokens to reserve for it. */
export interface Cost<A, E> extends Tokens {
  /** The real count, which replaces the reserved one when the Effect succeeds. */
  readonly used?: ((result: A) => Tokens) | undefined
  /** Which errors mean "slow down" and pause everyone. By default, the service's own that have a `retryAfter`. */
  readonly throttled?: ((error: E) => boolean) | undefined
}

const isCount = (tokens: number): boolean => tokens >= 0 && tokens < Infinity

/** A count that is not a number would corrupt the buckets for everyone, so it is a defect in its own call. */
const amountsOf = ({ input = 0, output = 0 }: Tokens): Amounts => {
  if (!isCount(input) || !isCount(output)) throw new RangeError("RateLimit: a token count must be a number, 0 or more")
  return { requests: 1, input, output, tokens: input + output }
}

export const effectVisit = <A, E, R>(
  terms: Terms,
  caller: Caller,
  clock: Clock.Clock,
  effect: Effect.Effect<A, E, R>,
  cost: Cost<A, E>
): Visit<A, E, R> => {
  if (caller.mistake !== undefined) throw new TypeError(caller.mistake)
  const { used, throttled = isThrottle } = cost
  const quote = { cost: amountsOf(cost), variance: zero }
  // The user's functions run inside the visit, where a throw cannot keep the permit from being settled.
  let outcome: Outcome = { used: zero, accepted: false }
  return {
    terms,
    caller,
    clock,
    handOverAtMs: undefined,
    quote: () => quote,
    run: () => {
      outcome = { used: quote.cost, accepted: false }
      return Effect.mapBoth(effect, {
        onSuccess: (result) => {
          outcome = { used: used === undefined ? quote.cost : amountsOf({ ...cost, ...used(result) }), accepted: true }
          return result
        },
        onFailure: (error) => {
          if (throttled(error))
            outcome = { used: zero, accepted: false, throttled: { retryAfterMs: retryAfterMs(error), full: false } }
          return error
        }
      })
    },
    outcome: () => outcome
  }
}
