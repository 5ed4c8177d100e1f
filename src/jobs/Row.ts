/** One line of a job's input, in any of its three forms. */
import * as Either from "effect/Either"
import { isRecord } from "effect/Predicate"
import type { LlmRequest } from "../llm/Request.js"
import { type Fields, present } from "./fields.js"
import { fromAnthropic } from "./fromAnthropic.js"
import { fromOpenAi } from "./fromOpenAi.js"

export type Id = string | number

export interface Row {
  readonly id: Id
  /** Its place among the rows, from 0. */
  readonly index: number
  readonly request: LlmRequest
  /** The line's own `metadata`, which is copied to its result. */
  readonly metadata: unknown
}

/** A line in the neutral form, whose request has yet to be checked. */
export interface Draft {
  readonly id: Id
  readonly request: Fields
  readonly metadata: unknown
}

export const MAX_DEPTH = 100
const MAX_ID_LENGTH = 1024

const isDeeperThan = (levels: number, value: unknown): boolean =>
  typeof value === "object" &&
  value !== null &&
  (levels === 0 || Object.values(value).some((inner) => isDeeperThan(levels - 1, inner)))

/** The parser's own message is left out, because it quotes the line. */
const objectOf = (text: string): Either.Either<Fields, string> => {
  const parsed = Either.try((): unknown => JSON.parse(text))
  if (text.startsWith("[")) return Either.left("expected an object on each line (JSONL), not a JSON array")
  if (Either.isLeft(parsed)) return Either.left("not valid JSON. Each line must be one whole JSON object")
  if (!isRecord(parsed.right)) return Either.left('expected an object such as {"id": "a", "prompt": "…"}')
  if (isDeeperThan(MAX_DEPTH, parsed.right)) return Either.left(`nested deeper than the limit of ${MAX_DEPTH} levels`)
  const entries = Object.entries(present(parsed.right)).map(
    ([key, value]) => [key.trim().toLowerCase(), value] as const
  )
  const fields = Object.fromEntries(entries)
  return Object.keys(fields).length === entries.length
    ? Either.right(fields)
    : Either.left("two keys differ only in letter case")
}

const idOf = ({ custom_id, id: plain }: Fields): Either.Either<Id, string> => {
  const id = custom_id ?? plain
  if (id === undefined || id === "") return Either.left("no `id` or `custom_id`")
  if (typeof id === "string") {
    return id.length <= MAX_ID_LENGTH ? Either.right(id) : Either.left(`the id is over ${MAX_ID_LENGTH} characters`)
  }
  if (typeof id !== "number") return Either.left("the id must be a string or a number")
  return Math.abs(id) <= Number.MAX_SAFE_INTEGER
    ? Either.right(id)
    : Either.left("the id is too large a number to keep exactly. Put it in quotes")
}

const requestOf = (fields: Fields): Either.Either<Fields, string> => {
  const { prompt, params, body, url, system, temperature, max_tokens, maxtokens } = fields
  if ([prompt, params, body].filter((form) => form !== undefined).length !== 1) {
    return Either.left("expected exactly one of `prompt`, `params` (Anthropic) and `body` (OpenAI)")
  }
  if (prompt !== undefined) {
    return Either.right(present({ prompt, system, temperature, maxTokens: max_tokens ?? maxtokens }))
  }
  if (params !== undefined) {
    return isRecord(params) ? Either.right(fromAnthropic(params)) : Either.left("`params` must be an object")
  }
  if (!isRecord(body)) return Either.left("`body` must be an object")
  if (url !== undefined && !(typeof url === "string" && url.endsWith("/chat/completions"))) {
    return Either.left("`url` must be /v1/chat/completions, the only endpoint that can be run")
  }
  if ((body.n ?? 1) !== 1) return Either.left("`n` must be 1, because a row has one result")
  return Either.right(fromOpenAi(body))
}

/** Reads a line, or says what is wrong with it without quoting it. */
export const parse = (text: string): Either.Either<Draft, string> =>
  Either.flatMap(objectOf(text), (fields) =>
    Either.zipWith(idOf(fields), requestOf(fields), (id, request) => ({ id, request, metadata: fields.metadata }))
  )
