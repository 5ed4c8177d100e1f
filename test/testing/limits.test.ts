import { expect, it } from "@effect/vitest"
import { Effect, Fiber, Schema, TestClock } from "effect"
import { Simulator } from "effect-spillway/testing"
import { claude, during, gpt, instant, json, read, statuses, user } from "./harness.js"

const using = (options: Simulator.Options) => Effect.provide(Simulator.layer({ ...instant, ...options }))
const words = (count: number) => "river ".repeat(count)

it.effect("refills requests continuously, for each model apart", () =>
  Effect.gen(function* () {
    expect(yield* statuses(3, claude())).toEqual([200, 200, 429])
    expect(yield* statuses(4, claude({ model: "b" }))).toEqual([200, 200, 200, 429])
    expect((yield* read(claude())).headers).toMatchObject({
      "retry-after": "15",
      "anthropic-ratelimit-requests-remaining": "0",
      "anthropic-ratelimit-requests-reset": "1970-01-01T00:01:00Z",
      "anthropic-ratelimit-tokens-limit": "2400000",
      date: "Thu, 01 Jan 1970 00:00:00 GMT"
    })
    yield* TestClock.adjust(14_999)
    expect(yield* statuses(1, claude())).toEqual([429])
    yield* TestClock.adjust(1)
    expect(yield* statuses(2, claude())).toEqual([200, 429])
    expect(yield* Simulator.stats).toMatchObject({ received: 11, served: 6, models: { b: { throttled: 1 } } })
  }).pipe(using({ rpm: 4, fill: 0.5, models: { b: { rpm: 6 } } }))
)

it.effect.prop(
  "admits a client that obeys retry-after",
  { rpm: Schema.Int.pipe(Schema.between(1, 500)), openai: Schema.Boolean },
  ({ openai, rpm }) =>
    Effect.gen(function* () {
      const call = read(openai ? gpt() : claude())
      yield* TestClock.adjust(50)
      yield* TestClock.adjust(Number((yield* call).headers["retry-after"]) * 1000)
      expect((yield* call).status).toBe(200)
    }).pipe(using({ rpm, fill: 0 })),
  { fastCheck: { seed: 1, numRuns: 30 } }
)

it.effect("debits output as it is generated, into debt, whatever max_tokens is", () =>
  Effect.gen(function* () {
    const first = yield* Effect.fork(read(claude()))
    yield* TestClock.adjust("1 second")
    expect(yield* Simulator.stats).toMatchObject({ inFlight: 1, charged: { otpm: 1000 } })
    yield* TestClock.adjust("8 seconds")
    expect((yield* Fiber.join(first)).headers["anthropic-ratelimit-output-tokens-remaining"]).toBe("6000")
    const refused = yield* read(claude())
    expect(refused.headers["retry-after"]).toBe("22") // 6000 + 900 - 9000, at 100 a second
    expect(refused.text).toContain("6,000 output tokens")
  }).pipe(using({ otpm: 6000, outputTokens: 9000, perToken: 1 }))
)

it.effect("serves a request above the whole input bucket only when it is full", () =>
  Effect.gen(function* () {
    expect(yield* statuses(2, claude(user(words(3000))))).toEqual([200, 429])
    expect(yield* statuses(1, claude())).toEqual([429])
  }).pipe(using({ itpm: 1000 }))
)

it.effect("charges OpenAI's TPM the larger of estimate and max tokens, and RPM for failures", () =>
  Effect.gen(function* () {
    expect((yield* read(gpt({ max_completion_tokens: 600 }))).headers).toMatchObject({
      "x-ratelimit-remaining-tokens": "400",
      "x-ratelimit-reset-tokens": "36s",
      "x-ratelimit-reset-requests": "600ms"
    })
    expect((yield* read(gpt(user("x".repeat(400))))).headers["x-ratelimit-remaining-tokens"]).toBe("296")
    const refused = yield* read(gpt({ max_tokens: 600 }))
    expect([refused.status, refused.headers["x-ratelimit-remaining-requests"]]).toEqual([429, "97"])
    expect((yield* json(gpt({ max_tokens: 1001 }))).error.message).toMatch(/^Request too large.*Requested 1001/)
  }).pipe(using({ rpm: 100, tpm: 1000 }))
)

it.effect("caches a marked prefix from the first token until its TTL, free of ITPM", () =>
  Effect.gen(function* () {
    const system = (text: string) => [{ type: "text", text, cache_control: { type: "ephemeral" } }]
    const ask = (text: string) => Effect.map(json(claude({ system: system(text) })), ({ usage }) => usage)
    const long = ask(words(2000))
    const [a, b] = yield* during(1000, Effect.all([long, long], { concurrency: 2 }))
    expect(a.cache_creation_input_tokens).toBeGreaterThan(1024)
    expect(b).toEqual(a)
    const before = (yield* Simulator.stats).charged.itpm
    expect((yield* during(1000, long)).cache_read_input_tokens).toBe(a.cache_creation_input_tokens)
    expect((yield* Simulator.stats).charged.itpm - before).toBe(a.input_tokens)
    yield* TestClock.adjust("5 minutes")
    expect(yield* during(1000, long)).toEqual(a)
    expect((yield* during(1000, ask("short"))).cache_creation_input_tokens).toBe(0)
  }).pipe(using({ firstToken: 1000 }))
)

it.effect("caches OpenAI prefixes unasked, in steps of 128", () =>
  Effect.gen(function* () {
    yield* read(gpt(user(`${words(2000)} one`)))
    const { cached_tokens } = (yield* json(gpt(user(`${words(2000)} two`)))).usage.prompt_tokens_details
    expect(cached_tokens).toBeGreaterThan(1024)
    expect(cached_tokens % 128).toBe(0)
  }).pipe(using({}))
)

it.effect("prices scripts and images differently", () =>
  Effect.gen(function* () {
    const tokens = (content: unknown) => Effect.map(json(claude(user(content))), ({ usage }) => usage.input_tokens)
    const english = yield* tokens("the quick brown fox ".repeat(50))
    expect(english).toBeLessThan(350)
    expect(yield* tokens("שלום עולם ובוקר טוב ".repeat(50))).toBeGreaterThan(2 * english)
    expect(yield* tokens("今日はとても良い天気".repeat(100))).toBeGreaterThan(2.5 * english)
    const png = Buffer.alloc(32)
    png.write("\x89PNG", "latin1")
    png.writeUInt32BE(280, 16)
    png.writeUInt32BE(560, 20)
    expect(yield* tokens([{ type: "image", source: { type: "base64", data: png.toString("base64") } }])).toBe(204)
  }).pipe(using({}))
)

it.effect("can hide every figure", () =>
  Effect.gen(function* () {
    for (const call of [claude(), gpt()]) {
      const { headers, status, text } = yield* read(call)
      expect(status).toBe(429)
      expect(Object.keys(headers).join()).not.toMatch(/ratelimit|retry/)
      expect(JSON.parse(text).error.message).not.toMatch(/\d/)
    }
  }).pipe(using({ fill: 0, limitHeaders: false, retryAfter: false }))
)

it.effect("enforces slices behind the minute's headers", () =>
  Effect.gen(function* () {
    expect(yield* statuses(3, claude())).toEqual([200, 200, 429])
    expect((yield* read(claude())).headers["anthropic-ratelimit-requests-remaining"]).toBe("118")
    yield* TestClock.adjust(1000)
    expect(yield* statuses(3, claude())).toEqual([200, 200, 429])
  }).pipe(using({ rpm: 120, slice: "1 second" }))
)

it.effect("enforces a hidden ramp that climbs each minute", () =>
  Effect.gen(function* () {
    expect(yield* statuses(3, claude())).toEqual([200, 200, 429])
    expect((yield* json(claude())).error.details.error_code).toBe("ramp_limit_exceeded")
    expect((yield* json(gpt())).error.code).toBe("slow_down")
    yield* TestClock.adjust("80 seconds")
    expect(yield* statuses(5, claude())).toEqual([200, 200, 200, 200, 429])
  }).pipe(using({ ramp: { rpm: 12, step: 1 } }))
)

it.effect("lets another program take its share, however long the idle time", () =>
  Effect.gen(function* () {
    yield* TestClock.adjust("10 seconds")
    expect(yield* statuses(6, claude())).toEqual([200, 200, 200, 200, 200, 429])
    yield* TestClock.setTime(1e12)
    expect((yield* Simulator.stats).takenByOthers.rpm).toBe(5e8)
  }).pipe(using({ rpm: 60, fill: 0, otherProgram: { share: 0.5 } }))
)

it.effect("caps concurrency, and frees the slot of a client that leaves", () =>
  Effect.gen(function* () {
    const first = yield* Effect.fork(read(gpt({ stream: true })))
    yield* TestClock.adjust(500)
    const refused = yield* read(gpt())
    expect(JSON.parse(refused.text)).toEqual({ error: "Model is overloaded", error_type: "overloaded" })
    expect(Object.keys(refused.headers).join()).not.toMatch(/ratelimit|retry/)
    yield* Fiber.interrupt(first)
    expect((yield* during(1000, read(gpt()))).status).toBe(200)
    expect(yield* Simulator.stats).toMatchObject({ abandoned: 1, peakInFlight: 1, usage: { outputTokens: 150 } })
  }).pipe(using({ unlimited: true, concurrency: 1, concurrencyError: "tgi", perToken: 10, outputTokens: 100 }))
)

it.effect("changes limits on schedule and on demand", () =>
  Effect.gen(function* () {
    const limit = (model: string) =>
      Effect.map(read(claude({ model })), ({ headers }) => headers["anthropic-ratelimit-requests-limit"])
    expect(yield* limit("a")).toBe("100")
    yield* TestClock.adjust("1 minute")
    expect([yield* limit("a"), yield* limit("b")]).toEqual(["10", "10"])
    yield* (yield* Simulator.Simulator).setLimits({ rpm: null })
    expect([yield* limit("a"), yield* limit("c")]).toEqual([undefined, undefined])
  }).pipe(using({ rpm: 100, changes: [{ at: "30 seconds", rpm: 10 }] }))
)
