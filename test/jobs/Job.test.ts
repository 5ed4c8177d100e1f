import { FileSystem } from "@effect/platform"
import * as NodeFileSystem from "@effect/platform-node/NodeFileSystem"
import { expect, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Schedule, type Scope } from "effect"
import { Content, InvalidRequest, type LlmError, Provider } from "effect-spillway"
import { existsSync, readFileSync, writeFileSync } from "node:fs"
import * as Job from "../../src/jobs/Job.js"

const jsonl = (rows: ReadonlyArray<object>) => rows.map((row) => `${JSON.stringify(row)}\n`).join("")
const abc = ["a", "b", "c"].map((id) => ({ id, prompt: `${id} 漢`, metadata: { of: id } }))

const setUp = Effect.gen(function* () {
  const folder = yield* Effect.flatMap(FileSystem.FileSystem, (fs) => fs.makeTempDirectoryScoped())
  const [input, out] = [`${folder}/in.jsonl`, `${folder}/out.jsonl`]
  const asked: Array<string> = []
  const run = (
    rows: ReadonlyArray<object>,
    before: (prompt: string) => Effect.Effect<unknown, LlmError> = () => Effect.void,
    simulated = false
  ) =>
    Effect.gen(function* () {
      writeFileSync(input, jsonl(rows))
      asked.length = 0
      const job = yield* Job.open({ input, out, simulated })
      const llm = Provider.layer({
        provider: "fake",
        model: "m",
        send: ({ messages }) => {
          const text = Content.textOf(messages[0]!.content)
          asked.push(text)
          return Effect.as(before(text), { content: [{ type: "text", text }] })
        }
      })
      yield* Effect.provide(job.run, llm)
      return job
    }).pipe(Effect.scoped)
  const results = () =>
    (existsSync(out) ? readFileSync(out, "utf8") : "")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line))
  return { out, asked, run, results }
})

const test = <E>(
  name: string,
  body: (tools: Effect.Effect.Success<typeof setUp>) => Effect.Effect<void, E, FileSystem.FileSystem | Scope.Scope>
) => it.scopedLive(name, () => Effect.provide(Effect.flatMap(setUp, body), NodeFileSystem.layer))

const until = (holds: () => boolean) =>
  Effect.repeat(Effect.sync(holds), { until: (held) => held, schedule: Schedule.spaced(5) })

test("writes rows as they finish, and ends in input order", ({ run, results }) =>
  Effect.gen(function* () {
    const release = yield* Deferred.make<void>()
    const refusal = new InvalidRequest({ route: "fake:m", detail: "no" })
    const fiber = yield* Effect.fork(
      run(abc, (text) => (text[0] === "a" ? release : text[0] === "b" ? refusal : Effect.void))
    )
    yield* until(() => results().length === 2)
    yield* Deferred.succeed(release, undefined)
    yield* Fiber.join(fiber)
    expect(results()).toMatchObject([
      { custom_id: "a", index: 0, status: "succeeded", text: "a 漢", route: "fake:m", stopReason: "end", attempts: 1 },
      { custom_id: "b", index: 1, status: "failed", error: { _tag: "InvalidRequest" }, metadata: { of: "b" } },
      { custom_id: "c", index: 2, status: "succeeded", metadata: { of: "c" } }
    ])
  }))

test("keeps what is done when interrupted, and then runs only the rest", ({ run, results, asked }) =>
  Effect.gen(function* () {
    const fiber = yield* Effect.fork(run(abc, (text) => (text[0] === "b" ? Effect.never : Effect.void)))
    yield* until(() => results().length === 2)
    yield* Fiber.interrupt(fiber)
    yield* run(abc)
    expect(asked).toEqual(["b 漢"])
    expect(results().map((line) => line.custom_id)).toEqual(["a", "b", "c"])
  }))

test("redoes at most the torn row, wherever the last line is cut", ({ out, run, results, asked }) =>
  Effect.gen(function* () {
    yield* run(abc)
    const whole = readFileSync(out)
    for (let size = whole.lastIndexOf("\n", -2); size <= whole.length; size++) {
      writeFileSync(out, whole.subarray(0, size))
      yield* run(abc)
      expect(asked).toEqual(size >= whole.length - 1 ? [] : ["c 漢"])
      expect(results().map((line) => line.text)).toEqual(["a 漢", "b 漢", "c 漢"])
    }
  }))

test("redoes only what an edit changed, and backs up the answers that it drops", ({ out, run, results, asked }) =>
  Effect.gen(function* () {
    yield* run(abc)
    const before = readFileSync(out, "utf8")
    const { backup } = yield* run([abc[2]!, { id: "a", prompt: "new" }])
    expect(asked).toEqual(["new"])
    expect(results()).toMatchObject([
      { custom_id: "c", index: 0, text: "c 漢" },
      { custom_id: "a", index: 1, text: "new" }
    ])
    expect(readFileSync(backup!, "utf8")).toBe(before)
  }))

test("never takes a simulated answer for a real one", ({ run, asked }) =>
  Effect.gen(function* () {
    yield* run(abc, undefined, true)
    yield* run(abc)
    expect(asked).toHaveLength(3)
  }))

test("leaves alone a file that is not a results file", ({ out, run }) =>
  Effect.gen(function* () {
    writeFileSync(out, "my notes")
    expect((yield* Effect.flip(run(abc))).message).toContain("line 1: not a result")
    expect(readFileSync(out, "utf8")).toBe("my notes")
  }))
