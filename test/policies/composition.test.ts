import { describe, expect, it } from "@effect/vitest"
import { Clock, Context, Data, Effect, flow, Layer } from "effect"
import {
  Backoff,
  CircuitBreaker,
  type CircuitOpen,
  Fallback,
  Llm,
  Policy,
  RateLimit,
  Retry,
  type Shed,
  Store,
  Timeout
} from "effect-spillway"
import { ask, down, during, fake, many, using } from "../support/fake.js"

describe("Layers", () => {
  it.effect("one policy value on two routes keeps state for each", () => {
    const guarded = flow(RateLimit.enforce(), CircuitBreaker.protect({ minimumCalls: 1 }))
    return Effect.gen(function* () {
      expect((yield* ask()).route).toBe("b")
      expect((yield* Llm.routes).map((route) => route.breaker?.state)).toEqual(["open", "closed"])
    }).pipe(using(fake("a", () => down()).layer.pipe(guarded, Fallback.to(fake("b").layer.pipe(guarded)))))
  })

  it.effect("the same policy twice applies twice", () => {
    const exclaim = Policy.make(
      (inner) => (call) => Effect.map(inner.run(call), (reply) => ({ ...reply, text: `${reply.text}!` }))
    )
    const one = RateLimit.enforce({ concurrency: 1 })
    return Effect.map(ask(), (reply) => expect(reply.text).toBe("a!!")).pipe(
      using(fake("a").layer.pipe(exclaim, exclaim, one, one))
    )
  })

  it.effect("a dependency provided inside two routes is built once", () => {
    let builds = 0
    const store = Store.layerMemory.pipe(Layer.merge(Layer.effectDiscard(Effect.sync(() => builds++))))
    const route = (name: string) => fake(name).layer.pipe(RateLimit.enforce(), Layer.provide(store))
    return Effect.map(ask(), () => expect(builds).toBe(1)).pipe(
      Effect.provide(route("a").pipe(Fallback.to(route("b"))))
    )
  })

  it.effect("every retry passes the limiter", () =>
    Effect.gen(function* () {
      yield* during("1 minute", Effect.flip(ask()))
      expect((yield* Llm.routes)[0]?.limiter?.used.requests).toBe(4)
    }).pipe(
      using(fake("a", () => down()).layer.pipe(RateLimit.enforce(), Retry.using(Backoff.standard({ retries: 3 }))))
    )
  )

  it.effect.each<[string, Policy.Policy<unknown, Store.Store>]>([
    ["RateLimit.enforce.rpm", RateLimit.enforce({ rpm: -1 })],
    ["RateLimit.enforce.itpm", RateLimit.enforce({ itpm: NaN })],
    ["RateLimit.enforce.rmp", RateLimit.enforce({ rmp: 5 } as never)],
    ["RateLimit.enforce.concurrency", RateLimit.enforce({ concurrency: 1.5 })],
    ["RateLimit.enforce.maxWait", RateLimit.enforce({ maxWait: -5 })],
    ["CircuitBreaker.protect.failureRate", CircuitBreaker.protect({ failureRate: 50 })],
    ["Backoff.standard.retries", Retry.using(Backoff.standard({ retries: -1 }))],
    ["Retry.using.budget.ratio", Retry.using(Backoff.standard(), { budget: { ratio: 7 } })],
    ["Timeout.after.idle", Timeout.after({ idle: "soon" as never })],
    ["Fallback.to.when", Fallback.to(fake("b").layer, { when: true as never })]
  ])("a wrong %s fails the Layer and names itself", ([name, policy]) =>
    Effect.map(Effect.flip(using(policy(fake("a").layer))(Effect.void)), (error) =>
      expect(String(error)).toContain(`at ${name}: "expected`)
    )
  )
})

describe("around a service that is not Llm", () => {
  class EmbedError extends Data.TaggedError("EmbedError")<{ retryAfter?: "12 seconds" }> {}
  class Embedder extends Context.Tag("Embedder")<
    Embedder,
    (text: string) => Effect.Effect<number, EmbedError | Shed | CircuitOpen>
  >() {}

  const embedder = (fail: (n: number) => EmbedError | undefined) => {
    const times: Array<number> = []
    const call = (text: string) =>
      Effect.flatMap(Clock.currentTimeMillis, (now) => fail(times.push(now)) ?? Effect.succeed(text.length))
    const make = Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ key: "embed", itpm: 600 })
      const breaker = yield* CircuitBreaker.make({ name: "embed", minimumCalls: 3 })
      return (text: string) =>
        limiter
          .limit(call(text), { input: 300, used: (input) => ({ input }) })
          .pipe(breaker.protect, Effect.retry(Backoff.standard({ jitter: false })))
    })
    return { times, provide: Effect.provide(Layer.provide(Layer.scoped(Embedder, make), Store.layerMemory)) }
  }
  const embed = Effect.flatMap(Embedder, (embed) => embed("x".repeat(100)))

  it.effect("the limiter reserves, and settles with the real count", () => {
    const { times, provide } = embedder(() => undefined)
    return provide(
      Effect.map(
        during(
          "1 minute",
          many(6, () => embed)
        ),
        () => expect(times).toEqual([0, 0, 0, 0, 10_000, 20_000])
      )
    )
  })

  it.effect("an error's retryAfter steers the schedule and pauses other callers", () => {
    const { times, provide } = embedder((n) => (n === 1 ? new EmbedError({ retryAfter: "12 seconds" }) : undefined))
    return provide(
      Effect.map(
        during(
          "1 minute",
          many(2, () => embed)
        ),
        () => expect(times.map((ms) => Math.floor(ms / 1000))).toEqual([0, 12, 12])
      )
    )
  })

  it.effect("an inner limiter's refusal pauses nobody", () =>
    Effect.gen(function* () {
      const outer = yield* RateLimit.make({ key: "all" })
      const inner = yield* RateLimit.make({ key: "one user", rpm: 1, maxWait: 0 })
      const nested = outer.limit(inner.limit(Effect.void))
      yield* nested
      expect((yield* Effect.flip(nested))._tag).toBe("Shed")
      expect((yield* outer.state).throttled).toBe(0)
    }).pipe(Effect.scoped, Effect.provide(Store.layerMemory))
  )

  it.effect("the breaker counts defects and not throttles", () =>
    Effect.gen(function* () {
      const { protect, state } = yield* CircuitBreaker.make({ minimumCalls: 1 })
      yield* Effect.exit(protect(new EmbedError({ retryAfter: "12 seconds" })))
      expect((yield* state).state).toBe("closed")
      yield* Effect.exit(protect(Effect.die("boom")))
      expect((yield* state).state).toBe("open")
    })
  )

  it.effect("the breaker opens, which ends the schedule", () => {
    const { times, provide } = embedder(() => new EmbedError({}))
    return Effect.gen(function* () {
      expect(yield* during("5 minutes", Effect.flip(embed))).toMatchObject({
        _tag: "CircuitOpen",
        openedBy: "EmbedError",
        route: "embed"
      })
      expect(times).toHaveLength(3)
    }).pipe(provide)
  })
})
