import { expect, it } from "@effect/vitest"
import { Effect, Layer, Redacted, TestClock } from "effect"
import { Anthropic, Llm, RateLimit, Store, Tier } from "../../src/index.js"
import { Simulator } from "../../src/testing/index.js"

const stack = (tier: RateLimit.Options["tier"], server: Simulator.Options, model = "claude-sonnet-5-5") =>
  Anthropic.layer({ model, apiKey: Redacted.make("key"), baseUrl: "http://simulator.invalid" }).pipe(
    RateLimit.enforce({ tier }),
    Layer.provide(Store.layerMemory),
    Layer.provideMerge(Simulator.layer({ firstToken: 100, perToken: 0, ...server }))
  )

const limits = Effect.map(Llm.routes, ([route]) => route?.limiter?.limits)

const minuteOf = (calls: number) =>
  Effect.gen(function* () {
    const call = Llm.generate({ prompt: "Hello", maxTokens: 5 })
    yield* Effect.fork(Effect.replicateEffect(call, calls, { concurrency: "unbounded" }))
    yield* TestClock.adjust("1 minute")
    return { ...(yield* Simulator.stats), requests: (yield* limits)?.requests }
  })

it.effect("a guess paces a server that sends no headers", () =>
  Effect.gen(function* () {
    const seen = yield* Effect.provide(minuteOf(200), stack(Tier.one, { rpm: 50, limitHeaders: false }))
    expect(seen).toMatchObject({ throttled: 0, requests: { limit: 50, source: "guessed" } })
    expect(seen.served).toBeGreaterThan(90)
  })
)

it.effect("headers raise a guess that is too low", () =>
  Effect.gen(function* () {
    const seen = yield* Effect.provide(minuteOf(200), stack("one", { rpm: 1000 }))
    expect(seen).toMatchObject({ served: 200, throttled: 0, requests: { limit: 1000, source: "learned" } })
  })
)

it.effect("headers lower a guess that is too high", () =>
  Effect.gen(function* () {
    const seen = yield* Effect.provide(minuteOf(200), stack(Tier.scale, { rpm: 50 }))
    expect(seen).toMatchObject({ throttled: 0, requests: { limit: 50, source: "learned" } })
    expect(seen.served).toBeGreaterThan(90)
  })
)

it.effect("the guess is the route's model's", () =>
  Effect.gen(function* () {
    const seen = yield* Effect.provide(limits, stack("start", {}, "claude-fable-5-2"))
    expect(seen?.input).toMatchObject({ limit: 500_000, source: "guessed" })
  })
)

it.effect("a wrong tier is refused with the names of the presets", () =>
  Effect.gen(function* () {
    for (const tier of ["toString" as Tier.Name, { ...Tier.one, rpm: 0 }]) {
      const error = yield* Effect.flip(Effect.provide(limits, stack(tier, {})))
      expect(error.message).toMatch(/preset: one, two, start, build, scale, launch, grow/)
    }
  })
)

it.each([
  ["build", "anthropic", "claude-haiku-5-5", { rpm: 10_000, itpm: 5e6, otpm: 1e6 }],
  ["build", "anthropic", "claude-sonnet-4-5-20250929", { rpm: 5000, itpm: 5e6, otpm: 1e6 }],
  ["start", "anthropic", "claude-opus-5", { rpm: 1000, itpm: 2e6, otpm: 4e5 }],
  ["build", "openai", "gpt-sol", { rpm: 5000, tpm: 1e6 }],
  ["grow", "openai", "gpt-luna", { rpm: 30_000, tpm: 180e6 }],
  ["launch", "anthropic", "claude-opus-5", { rpm: 10_000, tpm: 4e6 }],
  ["two", "openai", "gpt-sol", { rpm: 1000, itpm: 1e5, otpm: 2e4 }]
] as const)("%s on %s:%s", (name, provider, model, expected) => {
  expect(Tier.limitsFor(name, { provider, model })).toEqual(expected)
})

it("lists a provider's tiers in rising order", () => {
  const rungs = (provider: string, model: string) =>
    Tier.ladder({ provider, model }).map(({ name, rpm }) => `${name} ${rpm}`)
  expect(rungs("anthropic", "claude-opus-5")).toEqual(["start 1000", "build 5000", "scale 10000"])
  expect(rungs("openai", "gpt-luna")).toEqual(["build 5000", "launch 10000", "grow 30000"])
  expect(rungs("other", "model")).toEqual([])
})
