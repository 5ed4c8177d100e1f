import { FileSystem, KeyValueStore } from "@effect/platform"
import { NodeContext } from "@effect/platform-node"
import { expect, it } from "@effect/vitest"
import { Duration, Effect, Logger, LogLevel, Schema, Stream, TestClock } from "effect"
import { Call, Fallback, InvalidRequest, Llm, type LlmError, type LlmRequest, ResponseCache } from "effect-spillway"
import { ask, type Attempt, down, during, fake, say, using, write } from "../support/fake.js"

/** Echoes its first `good` calls, and then fails. */
const lasting = (good: number, then: (attempt: Attempt) => Effect.Effect<never, LlmError> = () => down()) =>
  fake("a", (attempt) => (attempt.n < good ? say(attempt.prompt) : then(attempt))).layer
const served = (...prompts: Array<string>) =>
  Effect.allSuccesses(prompts.map((prompt) => Effect.as(ask(prompt), prompt)))
const stream = Stream.runCollect(Stream.either(Llm.stream({ prompt: "hello" }))).pipe(
  Effect.map((all) => [...all].map((each) => (each._tag === "Left" ? each.left : each.right)._tag))
)

it.effect("serves the last good reply with its age, until it is too old", () =>
  Effect.gen(function* () {
    expect((yield* ask()).stale).toBeUndefined()
    yield* TestClock.adjust("1 minute")
    expect(yield* ask()).toMatchObject({ text: "hello", cost: 0, attempts: 1, stale: { age: Duration.minutes(1) } })
    expect(yield* stream).toEqual(["Start", "Text", "Finish"])
    yield* TestClock.adjust(1)
    expect((yield* Effect.flip(ask()))._tag).toBe("Unavailable")
  }).pipe(using(lasting(1).pipe(ResponseCache.serveStale({ maxAge: "1 minute" }))))
)

it.effect("serves when the deadline passes", () =>
  Effect.gen(function* () {
    yield* ask()
    expect((yield* during(1000, ask().pipe(Call.with({ within: 1000 })))).stale).toBeDefined()
  }).pipe(using(lasting(1, () => Effect.never).pipe(ResponseCache.serveStale())))
)

it.effect("does not serve after output", () =>
  Effect.gen(function* () {
    yield* ask()
    expect(yield* stream).toEqual(["Start", "Text", "Unavailable"])
  }).pipe(
    using(lasting(1, ({ report }) => Effect.zipRight(write(report, "x"), down())).pipe(ResponseCache.serveStale()))
  )
)

it.effect.each([
  lasting(1, () => new InvalidRequest({ route: "a", detail: "" })).pipe(ResponseCache.serveStale()),
  lasting(1).pipe(ResponseCache.serveStale({ when: () => false })),
  fake("a", ({ n }) =>
    n > 0 ? down() : Effect.map(say("no"), (said) => ({ ...said, stopReason: "refusal" as const }))
  ).layer.pipe(ResponseCache.serveStale()),
  fake("a", ({ n }) => down(String(n))).layer.pipe(
    Fallback.answer("sorry", { when: (error) => "route" in error && error.route === "0" }),
    ResponseCache.serveStale()
  )
])("does not serve on a final error, nor a refusal or a fixed answer", (layer) =>
  Effect.gen(function* () {
    expect(yield* served("x", "x")).toEqual(["x"])
  }).pipe(using(layer))
)

const tenants = [undefined, "", "null", "undefined", "a", "A", '","', "../a", "__proto__", "\ud800", "\ufffd"]

it.effect.each(tenants.map((tenant) => ({ tenant })))("keeps tenant $tenant apart", ({ tenant: owner }) =>
  Effect.gen(function* () {
    yield* ask().pipe(Call.with({ tenant: owner }))
    expect(yield* Effect.filter(tenants, (tenant) => Effect.isSuccess(ask().pipe(Call.with({ tenant }))))).toEqual([
      owner
    ])
  }).pipe(using(lasting(1).pipe(ResponseCache.serveStale())))
)

it.effect("the key covers bytes and settings, but not the order of keys", () =>
  Effect.gen(function* () {
    const look = (byte: number, more: LlmRequest) => {
      const source = { mediaType: "image/png", data: Uint8Array.of(byte) }
      return Effect.isSuccess(
        Llm.generate({ messages: [{ role: "user", content: [{ type: "image", source }] }], ...more })
      )
    }
    const extras = { openai: { a: 1, b: 2 } }
    yield* look(1, { extras })
    expect(yield* look(1, { extras: { openai: { b: 2, a: 1 } }, stop: undefined })).toBe(true)
    expect(yield* look(2, { extras })).toBe(false)
    expect(yield* look(1, { extras, temperature: 1 })).toBe(false)
  }).pipe(using(lasting(1).pipe(ResponseCache.serveStale())))
)

it.effect("an object is served only while it fits", () =>
  Effect.gen(function* () {
    const above = (least: number) =>
      Llm.generateObject(
        { prompt: '{"n":1}' },
        Schema.Struct({ n: Schema.Number.pipe(Schema.filter((n) => n > least)) })
      )
    yield* above(0)
    expect((yield* above(0)).value).toEqual({ n: 1 })
    expect((yield* Effect.flip(above(5)))._tag).toBe("Unavailable")
  }).pipe(using(lasting(1).pipe(ResponseCache.serveStale())))
)

it.effect.each([{ maxEntries: 2 }, { maxBytes: 700 }])("drops the least recently used under %o", (bounds) =>
  Effect.gen(function* () {
    yield* served("a", "b", "a", "c")
    expect(yield* served("a", "b", "c")).toEqual(["a", "c"])
  }).pipe(using(lasting(4).pipe(ResponseCache.serveStale(bounds))))
)

it.scopedLive("files survive restarts, within the bounds, beside damaged and foreign ones", () =>
  Effect.gen(function* () {
    const fs = yield* FileSystem.FileSystem
    const folder = yield* fs.makeTempDirectoryScoped()
    const store = KeyValueStore.layerFileSystem(folder)
    const run = (good: number, maxEntries: number, ...prompts: Array<string>) =>
      served(...prompts).pipe(using(lasting(good).pipe(ResponseCache.serveStale({ store, maxEntries }))))
    const entries = Effect.map(fs.readDirectory(folder), (names) => names.filter((name) => /-\d+$/.test(name)))
    yield* fs.writeFileString(`${folder}/theirs`, "kept")
    yield* run(5, 3, "a", "b", "c", "d", "b")
    expect(yield* entries).toHaveLength(3)
    expect(yield* run(0, 2, "a", "b", "c", "d")).toEqual(["b", "d"])
    expect(yield* entries).toHaveLength(2)
    yield* fs.writeFileString(`${folder}/${(yield* entries)[0]}`, '{"version":')
    expect(yield* run(0, 2, "b", "d")).toHaveLength(1)
    expect(yield* entries).toHaveLength(1)
    expect(yield* fs.readFileString(`${folder}/theirs`)).toBe("kept")
  }).pipe(Effect.provide(NodeContext.layer))
)

it.effect.each([Effect.never, Effect.die("broken")])(
  "a bad store holds up no call, and is caught up later",
  (trouble) =>
    Effect.gen(function* () {
      const real = yield* KeyValueStore.KeyValueStore
      let isBad = true
      const store = KeyValueStore.make({ ...real, get: (key) => (isBad ? trouble : real.get(key)) })
      yield* Effect.gen(function* () {
        expect(yield* served("a", "a")).toEqual(["a", "a"])
        expect(yield* during("2 seconds", served("b"))).toEqual([])
        isBad = false
        yield* TestClock.adjust("20 seconds")
        expect(yield* real.size).toBe(2)
      }).pipe(using(lasting(1).pipe(ResponseCache.serveStale({ store }))))
    }).pipe(Effect.provide(KeyValueStore.layerMemory), Logger.withMinimumLogLevel(LogLevel.None))
)

it.effect("a store that hangs for good lets the Layer close", () =>
  Effect.gen(function* () {
    const store = KeyValueStore.make({
      ...(yield* KeyValueStore.KeyValueStore),
      set: () => Effect.uninterruptible(Effect.never)
    })
    expect(yield* served("a").pipe(using(lasting(1).pipe(ResponseCache.serveStale({ store }))))).toEqual(["a"])
  }).pipe(Effect.provide(KeyValueStore.layerMemory), Logger.withMinimumLogLevel(LogLevel.None))
)

it.effect("a bad option is named", () =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(ask().pipe(using(lasting(1).pipe(ResponseCache.serveStale({ maxEntries: 0 })))))
    expect(error).toMatchObject({ path: ["ResponseCache.serveStale", "maxEntries"] })
  })
)
