import { expect, it } from "@effect/vitest"
import { Cause, Effect, Fiber, TestClock } from "effect"
import { Call, Fallback, RateLimit } from "effect-spillway"
import { ask, during, fake, many, say, timed, usage, using } from "../support/fake.js"

const as = (tenant: string) => ask(tenant).pipe(Call.with({ tenant }))

/** Uses up the first burst, so that every later call waits its turn. */
const drain = (calls: number) => Effect.zipRight(Effect.fork(many(calls, () => ask("burst"))), TestClock.adjust(500))

it.effect("a call of 50,000 tokens starts in about 50 s, though small ones keep coming", () => {
  const model = fake("a", ({ request }) => say("ok", usage(0, request.maxTokens!)), {
    accounting: { cacheReads: true, combined: "larger" }
  })
  return Effect.gen(function* () {
    yield* ask("empties the bucket", { maxTokens: 60_000 })
    yield* Effect.fork(ask("large", { maxTokens: 50_000 }))
    yield* Effect.fork(many(55, (i) => Effect.delay(ask("small", { maxTokens: 1000 }), 1 + i * 1000)))
    yield* TestClock.adjust("55 seconds")
    expect(model.prompts[1]).toBe("large")
    expect(model.times[1]! / 1000).toBeCloseTo(50, -0.5)
  }).pipe(using(model.layer.pipe(RateLimit.enforce({ tpm: 60_000 }))))
})

it.effect("one tenant's call does not wait behind another's 5,000", () =>
  Effect.gen(function* () {
    yield* Effect.fork(many(5000, () => as("a")))
    yield* TestClock.adjust("15 seconds")
    const [, at] = yield* during("20 seconds", timed(as("b")))
    expect(at).toBeLessThanOrEqual(30_000)
  }).pipe(using(fake("a").layer.pipe(RateLimit.enforce({ rpm: 6 }))))
)

it.effect("tenants share in proportion to their weights", () => {
  const model = fake("a")
  return Effect.gen(function* () {
    yield* drain(6)
    yield* Effect.fork(many(60, (i) => as(i % 2 === 0 ? "gold" : "iron")))
    yield* TestClock.adjust("205 seconds")
    const turns = (tenant: string) => model.prompts.filter((prompt) => prompt === tenant).length
    expect([turns("gold"), turns("iron")]).toEqual([15, 5])
  }).pipe(using(model.layer.pipe(RateLimit.enforce({ rpm: 6, weights: { gold: 3 } }))))
})

it.effect("calls that cannot start within maxWait spill to the fallback at once", () => {
  const [first, second] = [fake("a"), fake("b")]
  return Effect.gen(function* () {
    yield* drain(6)
    yield* during(
      "30 seconds",
      many(10, () => ask())
    )
    expect(first.times.slice(6)).toEqual([10_000, 20_000])
    expect(second.times).toEqual(Array(8).fill(500))
  }).pipe(using(first.layer.pipe(RateLimit.enforce({ rpm: 6, maxWait: "25 seconds" }), Fallback.to(second.layer))))
})

it.effect("a call whose deadline the queue ahead would pass is shed on arrival", () =>
  Effect.gen(function* () {
    yield* drain(12)
    const error = yield* during(0, Effect.flip(ask().pipe(Call.with({ within: "40 seconds" }))))
    expect(error).toMatchObject({ _tag: "Shed", reason: "deadline" })
  }).pipe(using(fake("a").layer.pipe(RateLimit.enforce({ rpm: 6 }))))
)

it.effect("a full queue makes room at the expense of the tenant that fills it", () =>
  Effect.gen(function* () {
    yield* drain(6)
    const flood = yield* Effect.fork(
      many(5, () => Effect.match(as("a"), { onFailure: (e) => e._tag, onSuccess: () => "ok" }))
    )
    yield* TestClock.adjust(0)
    yield* during("1 minute", as("b"))
    expect(yield* Fiber.join(flood)).toEqual(["ok", "ok", "ok", "Shed", "Shed"])
  }).pipe(using(fake("a").layer.pipe(RateLimit.enforce({ rpm: 6, maxQueue: 4 }))))
)

it.effect("a wrong weight names itself", () =>
  Effect.map(Effect.flip(ask().pipe(using(fake("a").layer.pipe(RateLimit.enforce({ weights: { a: 0 } }))))), (error) =>
    expect(Cause.pretty(Cause.fail(error))).toContain("weights")
  )
)
