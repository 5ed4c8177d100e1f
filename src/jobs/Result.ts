/** How a row ended, and its line in the results file. */
import * as Either from "effect/Either"
import * as Schema from "effect/Schema"
import { createHash } from "node:crypto"
import type { LlmError } from "../llm/LlmError.js"
import type { Reply } from "../llm/Reply.js"
import type { Row } from "./Row.js"

export interface Result {
  readonly row: Row
  readonly outcome: Either.Either<Reply, LlmError>
  /** How many times the row was sent, on all routes together. */
  readonly attempts: number
  /** How long the last attempt took; 0 if none was sent. */
  readonly callMs: number
}

/** Tells whether a result from an earlier run answers this request. A simulated answer never stands in for a real one. */
export const fingerprint = (row: Row, simulated: boolean): string =>
  createHash("sha256")
    .update(JSON.stringify([row.request, simulated]))
    .digest("hex")
    .slice(0, 16)

/** How every line starts. */
export const OPENING = '{"custom_id":'

/** One line of JSON, with its line feed. */
export const encode = ({ row, outcome, attempts }: Result, simulated: boolean): string => {
  const line = {
    custom_id: row.id,
    ...Either.match(outcome, {
      onLeft: ({ _tag, message }) => ({ status: "failed", error: { _tag, message } }),
      onRight: ({ text, content, model, usage, cost, route, stopReason }) => ({
        status: "succeeded",
        text,
        content: content.every((part) => part.type === "text") ? undefined : content,
        model,
        usage,
        cost,
        route,
        stopReason
      })
    }),
    index: row.index,
    attempts,
    metadata: row.metadata,
    simulated: simulated ? true : undefined,
    fingerprint: fingerprint(row, simulated)
  }
  return `${JSON.stringify(line)}\n`
}

const Recorded = Schema.Struct({
  custom_id: Schema.Union(Schema.String, Schema.Number),
  status: Schema.Literal("succeeded", "failed"),
  index: Schema.Number,
  cost: Schema.optional(Schema.NonNegative),
  fingerprint: Schema.String
})

/** What a later run needs to know of a line. */
export const decode = Schema.decodeUnknownOption(Schema.parseJson(Recorded))
