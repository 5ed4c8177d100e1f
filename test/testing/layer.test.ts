import { HttpClient, HttpClientRequest } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, JSONSchema, Layer, Option, Schema, Stream, TestClock } from "effect"
import { Simulator } from "effect-spillway/testing"
import { claude, during, gpt, instant, json, read, statuses, user } from "./harness.js"

const using = (options: Simulator.Options) => Effect.provide(Simulator.layer({ ...instant, ...options }))

it.effect.each<[object, string]>([
  [{ rpm: 0 }, "Simulator.rpm: expected a whole number"],
  [{ rmp: 5 }, "Simulator.rmp: unknown option"],
  [{ firstToken: "soon" }, "Simulator.firstToken: expected a duration"],
  [{ network: -1 }, "Simulator.network: expected a duration"],
  [{ models: { a: { fill: 2 } } }, "Simulator.models.a.fill: expected a number from 0 to 1"],
  [{ outputTokens: { min: 9, max: 1 } }, "Simulator.outputTokens: expected"],
  [{ outages: [{ from: 5, until: 1 }] }, "Simulator.outages.0.until: must be after from"],
  [{ faults: [{ type: "status", status: 7 }] }, "Simulator.faults.0.status: expected"],
  [{ faults: [{ type: "explode" }] }, "Simulator.faults.0.type"]
])("names the wrong option in %j", ([options, message]) =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(Effect.scoped(Layer.build(Simulator.layer(options))))
    expect("path" in error && `${error.path.join(".")}: ${error.message}`).toContain(message)
  })
)

it.effect("sends a stream's headers at the first token and a whole reply's at the end", () =>
  Effect.gen(function* () {
    const times = (sent: ReturnType<typeof claude>) =>
      Stream.unwrap(Effect.map(sent, ({ stream }) => stream)).pipe(
        Stream.mapEffect(() => Clock.currentTimeMillis),
        Stream.runCollect,
        Effect.map((all) => [...all])
      )
    const calls = [claude({ stream: true }), claude(), claude({ max_tokens: 0 })]
    expect(yield* during(2000, Effect.all(calls.map(times), { concurrency: 3 }))).toEqual([
      [340, 840, 1340],
      [1340],
      [40]
    ])
  }).pipe(using({ firstToken: 300, perToken: 10, outputTokens: 100, chunks: 3, network: 40 }))
)

it.effect("repeats a run exactly from its seed", () =>
  Effect.gen(function* () {
    const run = (seed: number) =>
      Effect.forEach([...Array(40).keys()], (n) => Effect.timed(json(claude(user(`Row ${n}`)))), {
        concurrency: 8
      }).pipe(
        (calls) => during("1 minute", calls),
        using({ seed, firstToken: 100, jitter: 0.5, faultRates: [{ rate: 0.3, fault: { type: "overloaded" } }] })
      )
    const first = yield* run(1)
    expect(yield* run(1)).toEqual(first)
    expect(yield* run(2)).not.toEqual(first)
    const failed = first.filter(([, body]) => body.type === "error").length
    expect(failed).toBeGreaterThan(4)
    expect(failed).toBeLessThan(22)
  })
)

it.effect("refuses bad requests as the provider does", () =>
  Effect.gen(function* () {
    const message = (sent: ReturnType<typeof claude>) =>
      Effect.map(read(sent), ({ status, text }) => `${status} ${JSON.parse(text).error.message}`)
    expect(yield* message(claude({ max_tokens: undefined }))).toBe("400 max_tokens: Field required")
    expect(yield* message(claude({ temperature: 0 }, { "anthropic-version": "2026-10-21" }))).toMatch(
      /^400 temperature/
    )
    expect(yield* statuses(1, claude({ temperature: 0 }))).toEqual([200])
    expect(yield* message(claude({}, { "x-api-key": "" }))).toBe("401 An API key is required.")
    expect(yield* message(claude(user("word ".repeat(200))))).toMatch(/^400 prompt is too long: \d+ tokens > 100/)
    expect(yield* message(gpt(user("x".repeat(5000))))).toMatch(/^413/)
    expect(yield* message(gpt({ tool_choice: "required" }))).toMatch(/^400 tool_choice/)
    expect(yield* message(HttpClient.get("https://openai.test/v1/nothing"))).toMatch(/^404/)
    const endless = { type: "json_schema", schema: { properties: { a: { $ref: "#" } }, required: ["a"] } }
    expect(yield* message(claude({ output_config: { format: endless } }))).toMatch(/^400 .*nested too deeply/)
  }).pipe(using({ contextWindow: 100, maxBodyBytes: 4000 }))
)

it.effect("fits structured output to its schema", () =>
  Effect.gen(function* () {
    interface Tree {
      readonly children: ReadonlyArray<Tree>
    }
    const Tree: Schema.Schema<Tree> = Schema.Struct({
      children: Schema.Array(Schema.suspend(() => Tree))
    }).annotations({ identifier: "Tree" })
    const Review = Schema.Struct({
      mood: Schema.Literal("good", "bad"),
      stars: Schema.Int.pipe(Schema.between(1, 5)),
      score: Schema.Number.pipe(Schema.greaterThan(0), Schema.lessThan(1)),
      tags: Schema.Array(Schema.String.pipe(Schema.maxLength(3))).pipe(Schema.minItems(2)),
      pair: Schema.Tuple(Schema.Boolean, Schema.NullOr(Schema.UUID)),
      tree: Tree
    })
    const reply = yield* json(
      claude({ output_config: { format: { type: "json_schema", schema: JSONSchema.make(Review) } } })
    )
    expect(Schema.decodeSync(Schema.parseJson(Review))(reply.content[0].text).tags).toEqual(["Hel", "Hel"])
  }).pipe(using({}))
)

it.effect("takes answers from a function", () =>
  Effect.gen(function* () {
    expect((yield* json(claude(user("ping")))).content).toEqual([{ type: "text", text: "pong" }])
    expect((yield* json(claude())).content[0].text).toMatch(/^Hello /)
  }).pipe(using({ answer: ({ prompt }) => (prompt === "ping" ? "pong" : undefined) }))
)

it.effect("follows scripted outages and those started by hand", () =>
  Effect.gen(function* () {
    const simulator = yield* Simulator.Simulator
    expect(yield* statuses(3, claude({ model: "b" }))).toEqual([200, 500, 200])
    yield* TestClock.adjust(1000)
    expect([yield* statuses(1, claude()), yield* statuses(1, gpt())]).toEqual([[529], [503]])
    yield* TestClock.adjust(1000)
    yield* simulator.startOutage({ model: "a", status: "drop" })
    expect(yield* Effect.flip(claude())).toMatchObject({ _tag: "RequestError", reason: "Transport" })
    yield* simulator.endOutage()
    expect(yield* statuses(1, claude())).toEqual([200])
    expect((yield* Simulator.calls).map(({ atMs, status }) => [atMs, status])).toEqual([
      [1000, 503],
      [2000, undefined],
      [2000, 200]
    ])
  }).pipe(
    using({
      log: 3,
      outages: [
        { model: "b", fromCall: 1, untilCall: 2, status: 500 },
        { from: "1 second", until: "2 seconds" }
      ]
    })
  )
)

it.effect("plays queued refusals in order", () =>
  Effect.gen(function* () {
    yield* (yield* Simulator.Simulator).failNext(
      { type: "rateLimited", retryAfter: "12 seconds" },
      { type: "none" },
      { type: "quota" },
      { type: "status", status: 502, headers: { "Content-Type": "text/html" }, body: "<p>" }
    )
    expect(yield* read(claude())).toMatchObject({ status: 429, headers: { "retry-after": "12" } })
    expect(yield* statuses(1, claude())).toEqual([200])
    expect((yield* json(gpt())).error.type).toBe("insufficient_quota")
    expect(yield* read(gpt())).toMatchObject({ status: 502, headers: { "content-type": "text/html" }, text: "<p>" })
  }).pipe(using({}))
)

it.effect.each<[Simulator.Fault, string, boolean, RegExp]>([
  [{ type: "cut" }, "failed", true, /}\n\n$/],
  [{ type: "cut", when: "beforeContent" }, "failed", false, /message_start/],
  [{ type: "stop" }, "ended", true, /}\n\n$/],
  [{ type: "stall" }, "silent", true, /}\n\n$/],
  [{ type: "errorEvent", when: "beforeContent" }, "ended", false, /event: error\n.*overloaded_error/],
  [{ type: "malformed" }, "ended", true, /"text":""}\n\n$/],
  [{ type: "hang" }, "silent", false, /^$/]
])("breaks a stream with %j", ([fault, ending, hasContent, pattern]) =>
  Effect.gen(function* () {
    let text = ""
    const result = yield* Stream.unwrap(Effect.map(claude({ stream: true }), ({ stream }) => stream)).pipe(
      Stream.decodeText(),
      Stream.runForEach((part) => Effect.sync(() => (text += part))),
      Effect.match({ onFailure: () => "failed", onSuccess: () => "ended" }),
      Effect.timeoutOption("1 hour"),
      (call) => during("1 hour", call)
    )
    expect(Option.getOrElse(result, () => "silent")).toBe(ending)
    expect(text).toMatch(pattern)
    expect([text.includes("text_delta"), text.includes("message_stop")]).toEqual([hasContent, false])
    expect(yield* Simulator.stats).toMatchObject({ failed: 1, inFlight: 0 })
  }).pipe(using({ faults: [fault], perToken: 10 }))
)

it.effect("disconnects when the scope of an unread response closes", () =>
  Effect.gen(function* () {
    const scoped = HttpClient.withScope(yield* HttpClient.HttpClient)
    const request = HttpClientRequest.post("https://openai.test/v1/chat/completions").pipe(
      HttpClientRequest.bodyUnsafeJson({ model: "a", stream: true, ...user("Hello") })
    )
    const fiber = yield* Effect.fork(Effect.scoped(scoped.execute(request)))
    expect((yield* Fiber.join(fiber)).status).toBe(200)
    expect(yield* Simulator.stats).toMatchObject({ abandoned: 1, inFlight: 0 })
  }).pipe(using({ perToken: 10, requireKey: false }))
)

it.effect("disconnects when a stream is dropped part way", () =>
  Effect.gen(function* () {
    yield* Stream.runHead((yield* claude({ stream: true })).stream)
    expect(yield* Simulator.stats).toMatchObject({ abandoned: 1, inFlight: 0 })
  }).pipe(using({ perToken: 10 }))
)
