/** A JSONL file of rows, read as a stream. */
import * as Chunk from "effect/Chunk"
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Stream from "effect/Stream"
import { prepare } from "../llm/Request.js"
import { atLine, type JobError } from "./JobError.js"
import { type Line, MEBIBYTE, split } from "./lines.js"
import { parse, type Row } from "./Row.js"

/** The largest request that Anthropic takes. */
export const MAX_LINE_BYTES: number = 32 * MEBIBYTE

export interface Input<R = never> {
  /** What errors call it. */
  readonly name: string
  /** Read once to check the rows and once to run them. */
  readonly bytes: Stream.Stream<Uint8Array, JobError, R>
  /** For lines that give none. */
  readonly maxTokens?: number | undefined
}

export interface NumberedRow extends Row {
  readonly line: number
}

/** It drops a byte order mark. */
const utf8 = new TextDecoder("utf-8", { fatal: true })

/** The rows in order, without blank lines. Only `check` looks inside their requests. */
export const rows = <R>({ name, bytes, maxTokens }: Input<R>): Stream.Stream<NumberedRow, JobError, R> =>
  Stream.suspend(() => {
    let index = 0
    const read = (lines: Chunk.Chunk<Line>): Effect.Effect<Chunk.Chunk<NumberedRow>, JobError> => {
      const found: Array<NumberedRow> = []
      for (const { number, bytes } of lines) {
        const text = Either.try(() => utf8.decode(bytes).trim())
        if (Either.isLeft(text)) return atLine(name, number, "not UTF-8 text. Save the file as UTF-8")
        if (text.right === "") continue
        const draft = parse(text.right)
        if (Either.isLeft(draft)) return atLine(name, number, draft.left)
        const { id, request, metadata } = draft.right
        found.push({ id, index: index++, line: number, request: { maxTokens, ...request }, metadata })
      }
      return Effect.succeed(Chunk.unsafeFromArray(found))
    }
    return Stream.mapChunksEffect(split(bytes, name, MAX_LINE_BYTES), read)
  })

/**
 * Checks every row, shows it to `visit`, and gives the line of each id. The ids are all that it keeps in memory.
 * The number 1 and the string "1" are the same id.
 */
export const check = <R>(
  input: Input<R>,
  visit: (row: Row) => void
): Effect.Effect<ReadonlyMap<string, number>, JobError, R> =>
  Effect.suspend(() => {
    const lineOf = new Map<string, number>()
    const checkAll = (chunk: Chunk.Chunk<NumberedRow>): Effect.Effect<void, JobError> => {
      for (const row of chunk) {
        const prepared = prepare(row.request)
        if (Either.isLeft(prepared)) return atLine(input.name, row.line, `invalid request: ${prepared.left}`)
        const first = lineOf.get(String(row.id))
        if (first !== undefined) {
          return atLine(input.name, row.line, `the id ${JSON.stringify(row.id)} is already used on line ${first}`)
        }
        lineOf.set(String(row.id), row.line)
        visit(row)
      }
      return Effect.void
    }
    return Effect.as(Stream.runForEachChunk(rows(input), checkAll), lineOf)
  })
