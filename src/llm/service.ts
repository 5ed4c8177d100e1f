/** The three ways to call a model, each an invocation of one handler. */
import * as Clock from "effect/Clock"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Mailbox from "effect/Mailbox"
import type * as Schema from "effect/Schema"
import * as Stream from "effect/Stream"
import { CurrentCaller } from "./Caller.js"
import { enter, type Handler, nameOf } from "./Handler.js"
import type { Invocation } from "./Invocation.js"
import { InvalidRequest, type LlmError, TimedOut } from "./LlmError.js"
import { relay } from "./relay.js"
import type { ObjectReply, Reply, StreamEvent } from "./Reply.js"
import { type LlmRequest, prepare } from "./Request.js"
import type { Route, RouteStatus } from "./Route.js"
import { sleep } from "./sleep.js"
import { structured } from "./structured.js"

export interface LlmService {
  readonly generate: (request: LlmRequest) => Effect.Effect<Reply, LlmError>
  readonly stream: (request: LlmRequest) => Stream.Stream<StreamEvent, LlmError>
  readonly generateObject: <A, I, R>(
    request: LlmRequest,
    schema: Schema.Schema<A, I, R>
  ) => Effect.Effect<ObjectReply<A>, LlmError, R>
  readonly routes: Effect.Effect<ReadonlyArray<RouteStatus>>
  /** What `Policy.make` wraps. */
  readonly handler: Handler
}

/**
 * Providers and policies keep the deadline themselves, which leaves room for a stale or fixed answer when it passes.
 * Whatever is still running this much later, such as a user's own policy, is interrupted.
 */
const DEADLINE_GRACE_MS = 100

const noTimeouts = {}
const noTolls: Invocation["tolls"] = []

const statusOf = (route: Route): Effect.Effect<RouteStatus> =>
  Effect.gen(function* () {
    const { name, provider, model, limiter, breaker, budgets = [] } = route
    return {
      name,
      provider,
      model,
      batch: route.batch,
      limiter: limiter && (yield* limiter),
      breaker: breaker && (yield* breaker),
      budgets: (yield* Effect.forEach(budgets, ({ state }) => state)).flat(),
      price: route.priceAt(yield* Clock.currentTimeMillis)
    }
  })

export const makeService = (handler: Handler): LlmService => {
  const route = nameOf(handler)
  const dialects = new Set(["anthropic", "openai", ...handler.routes.map(({ provider }) => provider)])
  const invalid = (detail: string) => Effect.fail(new InvalidRequest({ route, detail }))
  const overdue = Effect.failSync(
    () => new TimedOut({ route, phase: "deadline", detail: "the call's deadline passed" })
  )

  const invoke = <A>(
    request: LlmRequest,
    run: (invocation: Invocation) => Effect.Effect<A, LlmError>
  ): Effect.Effect<A, LlmError> =>
    Effect.flatMap(CurrentCaller, (caller) =>
      Effect.clockWith((clock) => {
        if (caller.mistake !== undefined) return invalid(caller.mistake)
        const prepared = prepare(request)
        if (Either.isLeft(prepared)) return invalid(prepared.left)
        const stranger = Object.keys(prepared.right.extras ?? {}).find((name) => !dialects.has(name))
        if (stranger !== undefined) return invalid(`extras.${stranger}: expected one of ${[...dialects].join(", ")}`)
        const startedAtMs = clock.unsafeCurrentTimeMillis()
        const call = run({
          request: prepared.right,
          caller,
          history: { startedAtMs, attempts: 0, sentForMs: 0, delivered: false, givenUpOn: undefined },
          clock,
          timeouts: noTimeouts,
          handOverAtMs: undefined,
          listeners: undefined,
          tolls: noTolls,
          check: undefined
        })
        if (caller.deadlineMs === Infinity) return call
        const backstop = sleep(Math.max(0, caller.deadlineMs - startedAtMs) + DEADLINE_GRACE_MS)
        return Effect.raceFirst(call, Effect.interruptible(Effect.zipRight(backstop, overdue)))
      })
    )

  const whole = (invocation: Invocation) => enter(handler, invocation)

  return {
    handler,

    generate: (request) => invoke(request, whole),

    // The mailbox is unbounded so that a slow reader holds no slot and trips no timeout; the reply's size limit bounds it.
    stream: (request) =>
      Stream.unwrapScoped(
        Effect.gen(function* () {
          const events = yield* Mailbox.make<StreamEvent, LlmError>()
          const call = invoke(request, (invocation) => relay(invocation, whole, (event) => events.unsafeOffer(event)))
          yield* Effect.forkScoped(Effect.interruptible(Mailbox.into(call, events)))
          return Mailbox.toStream(events)
        })
      ),

    generateObject: <A, I, R>(request: LlmRequest, schema: Schema.Schema<A, I, R>) =>
      Effect.contextWithEffect((context: Context.Context<R>) =>
        Either.match(structured(schema, context), {
          onLeft: invalid,
          onRight: ({ outputSchema, decode }) =>
            invoke(request, (invocation) => {
              // The route has decoded the reply to judge it, unless a policy has since changed it or made it up.
              let judged: { readonly text: string; readonly value: A } | undefined
              const valueOf = (reply: Reply) =>
                judged?.text === reply.text
                  ? Effect.succeed(judged.value)
                  : Effect.tap(decode(reply), (value) => void (judged = { text: reply.text, value }))
              return whole({ ...invocation, request: { ...invocation.request, outputSchema }, check: valueOf }).pipe(
                Effect.flatMap((reply) => Effect.map(valueOf(reply), (value) => ({ ...reply, value })))
              )
            })
        })
      ),

    routes: Effect.forEach(handler.routes, statusOf)
  }
}
