/** The library, on the real clock since the database's driver is asynchronous. */
import { expect, it } from "@effect/vitest"
import { Chunk, Deferred, Effect, Fiber, Layer, Schema, Stream } from "effect"
import { InvalidRequest, type Llm, QuotaExhausted, RateLimit, type Store } from "effect-spillway"
import { Database, Jobs } from "effect-spillway/jobs"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { ask, fake, say, using } from "../support/fake.js"

const database = Layer.unwrapScoped(
  Effect.acquireRelease(
    Effect.sync(() => mkdtempSync(join(tmpdir(), "spillway-jobs-"))),
    (folder) => Effect.sync(() => rmSync(folder, { recursive: true }))
  ).pipe(Effect.map((folder) => Database.layer(join(folder, "jobs.db"))))
)

const over =
  (llm: Layer.Layer<Llm, unknown, Store.Store>) =>
  <A, E, R>(test: Effect.Effect<A, E, R>) =>
    test.pipe(using(llm), Effect.provide(database))

const items = (...prompts: Array<string>) => prompts.map((prompt) => ({ id: prompt, request: { prompt } }))
const all = (follow = false) => Effect.map(Stream.runCollect(Jobs.results("job", { follow })), Chunk.toArray)
const echo = () =>
  fake("a", ({ prompt }) => (prompt === "bad" ? new InvalidRequest({ route: "a", detail: "" }) : say(prompt)))

it.live("runs a job to its end, and gives the results in order with their metadata", () =>
  Effect.gen(function* () {
    yield* Jobs.enqueue("job", [...items("one", "bad"), { id: 3, request: { prompt: "three" }, metadata: { page: 7 } }])
    expect(yield* Jobs.run("job")).toMatchObject({ rows: 3, succeeded: 2, failed: 1, todo: 0, workers: 0 })
    expect(yield* all()).toMatchObject([
      { custom_id: "one", text: "one" },
      { status: "failed", error: { _tag: "InvalidRequest" }, index: 1 },
      { custom_id: 3, metadata: { page: 7 } }
    ])
  }).pipe(over(echo().layer))
)

it.live("stores a tool's Schema and an image's bytes", () =>
  Effect.gen(function* () {
    const image = { type: "image", source: { mediaType: "image/png", data: Buffer.from("png") } } as const
    const tools = [{ name: "tag", parameters: Schema.Struct({ label: Schema.String }) }]
    yield* Jobs.enqueue(
      "job",
      Stream.make({ id: 1, request: { messages: [{ role: "user" as const, content: [image] }], tools } })
    )
    yield* Jobs.run("job")
    expect(yield* all()).toMatchObject([{ text: expect.stringMatching(/"data":"cG5n".*"required":\["label"\]/) }])
  }).pipe(over(fake("a", ({ request }) => say(JSON.stringify([request.messages, request.tools]))).layer))
)

it.live("refuses a wrong row or option by name, and adds nothing", () =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(
      Jobs.enqueue("job", [...items("fine"), { id: "r2", request: { prompt: "x", maxTokens: -1 } }])
    )
    expect(error.message).toMatch(/"r2".*maxTokens/)
    expect((yield* Jobs.status("job")).rows).toBe(0)
    expect(yield* Effect.flip(Jobs.run("job", { window: "late" }))).toMatchObject({ path: ["Jobs.run", "window"] })
    expect(yield* Effect.flip(Jobs.run("job", { mode: "auto" }))).toMatchObject({ path: ["Jobs.run", "deadline"] })
  }).pipe(over(echo().layer))
)

it.live("a worker Layer takes rows as they come, and lets a call finish when it closes", () => {
  const started = Effect.runSync(Deferred.make<void>())
  const model = fake("a", ({ prompt }) =>
    prompt === "slow"
      ? Deferred.succeed(started, undefined).pipe(Effect.zipRight(Effect.delay(say(prompt), 200)))
      : say(prompt)
  )
  return Effect.gen(function* () {
    yield* Effect.gen(function* () {
      yield* Jobs.enqueue("job", items("first"))
      expect(yield* all(true)).toMatchObject([{ text: "first" }])
      yield* Jobs.enqueue("job", items("slow"))
      yield* started
    }).pipe(Effect.provide(Jobs.worker("job")))
    expect(yield* all()).toMatchObject([{ text: "first" }, { text: "slow" }])
  }).pipe(over(model.layer))
})

it.live("outside the window only urgent rows run, and cancelling ends the run", () => {
  const model = echo()
  const hour = (offset: number) => `${String((new Date().getUTCHours() + offset) % 24).padStart(2, "0")}:00`
  return Effect.gen(function* () {
    yield* Jobs.enqueue("job", [{ id: 1, request: { prompt: "now" }, priority: "urgent" }, ...items("tonight")])
    const run = yield* Effect.fork(Jobs.run("job", { window: `${hour(3)}-${hour(5)}`, timezone: "UTC" }))
    yield* Stream.runHead(Jobs.results("job", { follow: true }))
    yield* Jobs.cancel("job")
    expect(yield* Fiber.join(run)).toMatchObject({ succeeded: 1, todo: 1, cancelled: true })
    expect(model.prompts).toEqual(["now"])
  }).pipe(over(model.layer))
})

it.live("a spent quota stops the run and leaves the other rows to do", () =>
  Effect.gen(function* () {
    yield* Jobs.enqueue("job", items("a", "b", "c", "d"))
    expect((yield* Effect.flip(Jobs.run("job", { concurrency: 1 }))).message).toContain("the quota is spent")
    expect(yield* Jobs.status("job")).toMatchObject({ succeeded: 1, failed: 0, todo: 3 })
  }).pipe(over(fake("a", ({ n }) => (n === 0 ? say("ok") : new QuotaExhausted({ route: "a", detail: "" }))).layer))
)

it.live("a share of the quota leaves the rest to live traffic", () => {
  const model = echo()
  return Effect.gen(function* () {
    yield* Jobs.enqueue("job", items(...Array.from({ length: 20 }, (_, i) => `row ${i}`)))
    const run = yield* Effect.fork(Jobs.run("job", { share: 0.25 }))
    yield* Stream.runDrain(Stream.take(Jobs.results("job", { follow: true }), 2))
    yield* Effect.sleep(200)
    expect(model.prompts.length).toBeLessThanOrEqual(4)
    yield* Effect.replicateEffect(Effect.timeout(ask("live"), "3 seconds"), 4)
    yield* Fiber.interrupt(run)
    expect(yield* Jobs.status("job")).toMatchObject({ running: 0 })
  }).pipe(over(model.layer.pipe(RateLimit.enforce({ rpm: 8 }))))
})

it.live("a budget stops the run, and counts what earlier runs spent", () => {
  const budget = { usd: 0.035, prices: { a: { input: 0, output: 2000 } } }
  return Effect.gen(function* () {
    yield* Jobs.enqueue(
      "job",
      [1, 2, 3, 4, 5].map((id) => ({ id, request: { prompt: "x", maxTokens: 5 } }))
    )
    for (const run of [1, 2]) {
      expect((yield* Effect.flip(Jobs.run("job", { budget }))).message, `run ${run}`).toContain("over budget")
      expect(yield* Jobs.status("job")).toMatchObject({ succeeded: 3, todo: 2, cost: 0.03 })
    }
  }).pipe(over(echo().layer))
})
