/** Limits that only 429s reveal, against small servers written out here. */
import { expect, it } from "@effect/vitest"
import { Clock, Duration, Effect, FastCheck as fc, Fiber, flow, Random, TestClock } from "effect"
import { Backoff, RateLimit, RateLimited, Retry } from "effect-spillway"
import { ask, down, during, fake, fibersLeftBy, many, primary, say, throttled, timed, using } from "../support/fake.js"

const paced = flow(RateLimit.enforce(), Retry.using(Backoff.standard()))

/** Answers in 200 ms what `admits` lets in, and refuses the rest in 2 ms. */
const server = (admits: (nowMs: number, inFlight: number) => boolean, refusal: RateLimited) => {
  let inFlight = 0
  return fake("a", () =>
    Effect.flatMap(Clock.currentTimeMillis, (nowMs) => {
      if (!admits(nowMs, inFlight)) return Effect.delay(refusal, 2)
      inFlight += 1
      return Effect.tap(Effect.delay(say("ok"), 200), () => void (inFlight -= 1))
    })
  )
}

/** Ten calls a second, from empty. */
const bucket = () => {
  let taken = -1
  return (nowMs: number) => taken + 1 <= nowMs / 100 && ++taken >= 0
}

const spelledOut = new RateLimited({
  route: "a",
  detail: "",
  limits: ["requests"],
  perMinute: 600,
  retryAfter: Duration.seconds(1)
})

it.effect.each<[string, () => ReturnType<typeof server>, number, number]>([
  ["a rate with no headers", () => server(bucket(), throttled("1 second")), 30_000, 9],
  ["a rate with no headers and no retry-after", () => server(bucket(), throttled()), 30_000, 9],
  ["a rate that only the 429's message states", () => server(bucket(), spelledOut), 30_000, 1],
  ["a cap on concurrency", () => server((_, inFlight) => inFlight < 4, throttled()), 15_000, 9]
])("300 calls under %s", ([, make, idealMs, most429s]) =>
  Effect.gen(function* () {
    const [, tookMs] = yield* during("1 minute", timed(many(300, () => ask())))
    expect(idealMs / tookMs).toBeGreaterThan(0.9)
    expect((yield* primary).limiter?.throttled).toBeLessThanOrEqual(most429s)
  }).pipe(using(make().layer.pipe(paced)), Effect.withRandom(Random.make(1)))
)

it.effect("a server that never throttles soon gets a hundred calls at once", () => {
  let most = 0
  return Effect.gen(function* () {
    yield* during(
      "5 seconds",
      many(800, () => ask())
    )
    expect(most).toBeGreaterThan(100)
  }).pipe(using(server((_, inFlight) => (most = Math.max(most, inFlight)) >= 0, throttled()).layer.pipe(paced)))
})

it.effect("stray 429s, which no pace would prevent, cost little more than their pauses", () => {
  let calls = 0
  return Effect.gen(function* () {
    const [, tookMs] = yield* during("2 minutes", timed(many(400, () => ask())))
    expect(tookMs).toBeLessThan(2.5 * 1000 * (yield* primary).limiter!.throttled)
  }).pipe(
    using(server(() => ++calls % 37 !== 0 && calls % 101 !== 0, throttled("1 second")).layer.pipe(paced)),
    Effect.withRandom(Random.make(1))
  )
})

it.effect("what 429s taught is forgotten after a quiet spell", () => {
  let limited = true
  const admits = bucket()
  return Effect.gen(function* () {
    yield* during(
      "10 minutes",
      many(40, () => ask())
    )
    limited = false
    expect(
      yield* during(
        "3 seconds",
        many(100, () => ask())
      )
    ).toHaveLength(100)
  }).pipe(using(server((nowMs) => !limited || admits(nowMs), throttled("1 second")).layer.pipe(paced)))
})

const fate = fc.record({
  prompt: fc.constantFrom("ok", "ok", "down", "throttle", "hang", "defect"),
  startMs: fc.nat(3000),
  abortMs: fc.nat(6000)
})

it.effect.prop(
  "after any mix of success, failure and interruption, nothing stays queued, in flight or asleep",
  [fc.array(fate, { minLength: 1, maxLength: 25, size: "max" })],
  ([fates]) =>
    Effect.gen(function* () {
      const calls = many(fates.length, (i) =>
        ask(fates[i]!.prompt).pipe(Effect.timeout(fates[i]!.abortMs), Effect.exit, Effect.delay(fates[i]!.startMs))
      )
      const left = yield* Effect.fork(fibersLeftBy(calls))
      yield* TestClock.adjust("10 seconds")
      expect(yield* Fiber.join(left)).toBe(0)
      expect((yield* primary).limiter).toMatchObject({ queued: 0, inFlight: 0, waitingFor: undefined })
      // The store, too, has a slot to give.
      yield* TestClock.adjust("1 minute")
      yield* Effect.fork(many(2, () => ask("hang")))
      yield* TestClock.adjust("1 minute")
      expect((yield* primary).limiter?.inFlight).toBeGreaterThan(0)
    }).pipe(
      using(
        fake("a", ({ prompt }) =>
          Effect.delay(
            { ok: say("ok"), down: down(), throttle: throttled(300), defect: Effect.die("boom") }[prompt] ??
              Effect.never,
            100
          )
        ).layer.pipe(RateLimit.enforce({ concurrency: 2, otpm: 2000 }))
      )
    ),
  { fastCheck: { seed: 1, numRuns: 20 } }
)
