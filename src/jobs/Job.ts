/** A file of rows run into a file of results. */
import { FileSystem } from "@effect/platform/FileSystem"
import * as Chunk from "effect/Chunk"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Equal from "effect/Equal"
import * as Fiber from "effect/Fiber"
import * as Mailbox from "effect/Mailbox"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { Llm } from "../llm/Llm.js"
import * as Input from "./Input.js"
import { because, JobError } from "./JobError.js"
import { bytesOf } from "./lines.js"
import * as Result from "./Result.js"
import * as ResultsFile from "./ResultsFile.js"
import * as Runner from "./Runner.js"
import * as Tally from "./Tally.js"

export interface Options {
  readonly input: string
  readonly out: string
  /** For lines that give none. */
  readonly maxTokens?: number | undefined
  readonly concurrency?: number | undefined
  readonly giveUpAfter?: Duration.DurationInput | undefined
  /** Marks the results as made up. */
  readonly simulated: boolean
}

export interface Job {
  /** It follows the results as they reach the file. */
  readonly tally: Readonly<Tally.Tally>
  /** The most calls at once. */
  readonly concurrency: number
  /** Where the earlier results file was copied, if it held answers that this job will drop. */
  readonly backup: string | undefined
  /** Runs the rows that have no answer yet, once. However it ends, finished rows are on disk in input order. */
  readonly run: Effect.Effect<Runner.Ending, JobError, Llm | FileSystem>
}

const UNWRITTEN_RESULTS = 1024

const checkPaths = ({ input, out }: Options): Effect.Effect<void, JobError, FileSystem> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem
    const refuse = (message: string) => Effect.fail(new JobError({ message }))
    const source = yield* Effect.mapError(fs.stat(input), because(`Cannot read ${input}`))
    if (source.type !== "File") yield* refuse(`The input ${input} must be a regular file, because it is read twice`)
    const target = Option.getOrUndefined(yield* Effect.option(fs.stat(out)))
    if (target === undefined) return
    if (target.type !== "File") yield* refuse(`--out ${out} must be a regular file`)
    if (target.dev === source.dev && Option.isSome(target.ino) && Equal.equals(target.ino, source.ino)) {
      yield* refuse(`--out ${out} is the input file`)
    }
  })

/**
 * Checks the whole input, and only then touches `out`. Answers already there are kept where the id and the request
 * are the same, so that opening the same job again resumes it.
 */
export const open = (options: Options): Effect.Effect<Job, JobError, FileSystem | Scope.Scope> =>
  Effect.gen(function* () {
    const { out, simulated, concurrency = Runner.MAX_CALLS, giveUpAfter } = options
    const input = { name: options.input, bytes: bytesOf(options.input), maxTokens: options.maxTokens }
    yield* checkPaths(options)
    const { answers, size } = yield* ResultsFile.scan(out)
    const kept = new Map<number, ResultsFile.Answer & { readonly metadata: unknown }>()
    const lineOf = yield* Input.check(input, (row) => {
      const answer = answers.get(String(row.id))
      if (answer !== undefined && answer.fingerprint === Result.fingerprint(row, simulated)) {
        kept.set(row.index, { ...answer, metadata: row.metadata })
      }
    })
    if (lineOf.size === 0) return yield* new JobError({ message: `${input.name} has no rows` })
    const backup = kept.size < answers.size ? yield* ResultsFile.backUp(out) : undefined
    answers.clear()
    const file = yield* ResultsFile.open(out, { rows: lineOf.size, size, kept })
    const tally = Tally.make(
      lineOf.size,
      Array.from(kept.values(), ({ cost }) => cost)
    )

    const edited = new JobError({ message: `${input.name} changed during the run` })
    const toDo = Input.rows(input).pipe(
      Stream.mapChunksEffect((rows) =>
        Chunk.every(rows, ({ id, index, line }) => lineOf.get(String(id)) === line && index < lineOf.size)
          ? Effect.succeed(Chunk.filter(rows, ({ index }) => !kept.has(index)))
          : edited
      )
    )

    const write = (results: Chunk.Chunk<Result.Result>) =>
      file
        .append(Array.from(results, (result) => ({ index: result.row.index, line: Result.encode(result, simulated) })))
        .pipe(Effect.map(() => Chunk.forEach(results, (result) => Tally.add(tally, result))))

    const run = Effect.uninterruptibleMask((restore) =>
      Effect.gen(function* () {
        const results = yield* Mailbox.make<Result.Result>(UNWRITTEN_RESULTS)
        const writer = yield* Effect.fork(Stream.runForEachChunk(Mailbox.toStream(results), write))
        const running = Runner.run(toDo, { concurrency, giveUpAfter, record: (result) => results.offer(result) })
        const writerFails = Effect.flatMap(Effect.flatten(Fiber.await(writer)), () => Effect.never)
        const ending = yield* Effect.exit(restore(Effect.raceFirst(running, writerFails)))
        yield* results.end
        yield* Fiber.join(writer)
        yield* file.putInOrder
        return yield* ending
      })
    )
    return { tally, concurrency, backup, run }
  })
