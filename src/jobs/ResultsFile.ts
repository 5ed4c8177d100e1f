/**
 * The results file. Lines are appended as rows finish, so a crash loses none; on closing, the file is rewritten
 * in input order from the places of its lines, and swapped in by a rename.
 */
import { FileSystem } from "@effect/platform/FileSystem"
import * as Chunk from "effect/Chunk"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { Buffer } from "node:buffer"
import { readSync } from "node:fs"
import { atLine, because, type JobError } from "./JobError.js"
import { bytesOf, type Line, MEBIBYTE, split } from "./lines.js"
import * as Result from "./Result.js"

const MAX_LINE_BYTES = 256 * MEBIBYTE
const LINES_PER_COPY = 256

/** Where a line is, without its line feed. */
interface Place {
  readonly offset: number
  readonly length: number
}

export interface Answer extends Place {
  readonly fingerprint: string
  /** In US dollars, if the model had a price. */
  readonly cost: number | undefined
}

/** What an earlier run left. */
export interface Earlier {
  /** The rows that succeeded, by id. */
  readonly answers: Map<string, Answer>
  /** The bytes to keep: all but a last line that a crash cut short. */
  size: number
}

const text = new TextDecoder()

/** Reads a results file, if there is one. A file that holds anything else is refused, to leave it unharmed. */
export const scan = (file: string): Effect.Effect<Earlier, JobError, FileSystem> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem
    const earlier: Earlier = { answers: new Map(), size: 0 }
    if (!(yield* Effect.mapError(fs.exists(file), because(`Cannot write --out ${file}`)))) return earlier

    const note = ({ number, offset, bytes, ended }: Line): Effect.Effect<void, JobError> => {
      const line = text.decode(bytes).trim()
      const recorded = Result.decode(line)
      if (Option.isNone(recorded)) {
        const torn = !ended && Result.OPENING.startsWith(line.slice(0, Result.OPENING.length))
        if (torn || line === "") return Effect.void
        return atLine(file, number, "not a result of `spillway run`. Remove the file or choose another --out")
      }
      const { custom_id, status, fingerprint, cost } = recorded.value
      if (status === "succeeded")
        earlier.answers.set(String(custom_id), { offset, length: bytes.length, fingerprint, cost })
      earlier.size = offset + bytes.length
      return Effect.void
    }
    yield* Stream.runForEach(split(bytesOf(file), file, MAX_LINE_BYTES), note)
    return earlier
  })

/** Copies the file to the first free name of the form `<file>.1.bak`, and gives that name. */
export const backUp = (file: string): Effect.Effect<string, JobError, FileSystem> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem
    let n = 1
    while (yield* fs.exists(`${file}.${n}.bak`)) n += 1
    yield* fs.copyFile(file, `${file}.${n}.bak`)
    return `${file}.${n}.bak`
  }).pipe(Effect.mapError(because(`Cannot back up ${file}`)))

export interface ResultsFile {
  /** Writes these lines in one go. Calls must not overlap. */
  readonly append: (lines: ReadonlyArray<{ index: number; line: string }>) => Effect.Effect<void, JobError>
  /** Leaves one line for each row that has a result, in input order. If it fails, the file stays as it was. */
  readonly putInOrder: Effect.Effect<void, JobError>
}

export interface Options {
  readonly rows: number
  /** How much of the existing file to keep. */
  readonly size: number
  /** The earlier answers that still hold, by the index of their row, with that row's `metadata` as it is now. */
  readonly kept: ReadonlyMap<number, Place & { readonly metadata: unknown }>
}

/** Opens the file for a run, creating it if need be. */
export const open = (
  file: string,
  { rows, size, kept }: Options
): Effect.Effect<ResultsFile, JobError, FileSystem | Scope.Scope> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem
    const unwritable = because(`Cannot write --out ${file}`)
    const handle = yield* fs.open(file, { flag: "a" })
    const target = yield* fs.realPath(file)
    const mode = (yield* handle.stat).mode & 0o777
    const offsets = new Float64Array(rows)
    const lengths = new Uint32Array(rows)
    kept.forEach(({ offset, length }, index) => {
      offsets[index] = offset
      lengths[index] = length
    })

    let end = size
    yield* handle.truncate(size)
    if (size > 0) {
      yield* handle.writeAll(Buffer.from("\n"))
      end += 1
    }

    const append: ResultsFile["append"] = (lines) =>
      handle.writeAll(Buffer.from(lines.map(({ line }) => line).join(""))).pipe(
        Effect.mapBoth({
          onFailure: unwritable,
          onSuccess: () => {
            for (const { index, line } of lines) {
              const length = Buffer.byteLength(line)
              offsets[index] = end
              lengths[index] = length - 1
              end += length
            }
          }
        }),
        Effect.uninterruptible
      )

    // Lines are short and scattered, so a trip to the thread pool for each would cost far more than the read.
    const lineAt = (source: number, index: number): Uint8Array => {
      const line = Buffer.alloc((lengths[index] ?? 0) + 1, "\n")
      readSync(source, line, 0, line.length - 1, offsets[index] ?? 0)
      const earlier = kept.get(index)
      if (earlier === undefined) return line
      return Buffer.from(`${JSON.stringify({ ...JSON.parse(text.decode(line)), index, metadata: earlier.metadata })}\n`)
    }

    const sorted = `${target}.sorting`
    const putInOrder = Effect.gen(function* () {
      const source = yield* fs.open(target)
      const copy = yield* fs.open(sorted, { flag: "w", mode })
      yield* Stream.runForEachChunk(Stream.range(0, rows - 1, LINES_PER_COPY), (indexes) => {
        const done = Chunk.toReadonlyArray(indexes).filter((index) => lengths[index] !== 0)
        return done.length === 0 ? Effect.void : copy.writeAll(Buffer.concat(done.map((at) => lineAt(source.fd, at))))
      })
      yield* copy.sync
    }).pipe(
      Effect.scoped,
      Effect.zipRight(fs.rename(sorted, target)),
      Effect.tapError(() => Effect.ignore(fs.remove(sorted))),
      Effect.mapError(because(`The results are in ${file}, but cannot be put in order`))
    )

    return { append, putInOrder }
  }).pipe(Effect.mapError(because(`Cannot write --out ${file}`)))
