/** What the routes of the two Batch APIs share: their shape, paging, and the faults that strike them. */
import * as Either from "effect/Either"
import { type Dialect, type HeaderMap, invalid, type Problem } from "../dialect.js"
import type { Arrival, Exchange } from "../model.js"
import type { Account, Operation } from "./Account.js"
import type { Batch } from "./Batch.js"

export interface Visit {
  readonly account: Account
  readonly nowMs: number
  /** What the route's pattern captured. */
  readonly id: string
  /** The URL without its query. */
  readonly url: string
  readonly query: URLSearchParams
  readonly headers: HeaderMap
  readonly body: string
}

export interface BatchRoute {
  readonly method: string
  /** Matches the end of the path. */
  readonly pattern: RegExp
  readonly dialect: Dialect
  /** Which faults can strike it. */
  readonly operation?: Operation
  /** Gives an object to send as JSON, or the text of a file. */
  readonly handle: (visit: Visit) => Either.Either<object | string, Problem>
}

export const parseJson = (text: string): Either.Either<unknown, Problem> =>
  Either.try({ try: (): unknown => JSON.parse(text), catch: () => invalid("The request body is not valid JSON") })

export const jsonLines = (lines: ReadonlyArray<object>): string =>
  lines.map((line) => `${JSON.stringify(line)}\n`).join("")

/** The place of the first id that repeats an earlier one, or -1. */
export const firstRepeat = (ids: ReadonlyArray<string>): number => {
  const seen = new Set<string>()
  return ids.findIndex((id) => seen.size === seen.add(id).size)
}

export const page = (
  batches: ReadonlyArray<Batch>,
  cursor: { readonly limit: string | null; readonly after: string | null; readonly before?: string | null },
  maxLimit: number,
  show: (batch: Batch) => object
): Either.Either<object, Problem> => {
  const limit = Number(cursor.limit ?? 20)
  if (!Number.isInteger(limit) || limit < 1 || limit > maxLimit) {
    return Either.left(invalid(`limit: must be from 1 to ${maxLimit}`))
  }
  const from = cursor.before ?? cursor.after
  const index = batches.findIndex(({ id }) => id === from)
  if (from !== null && index < 0) return Either.left(invalid("The cursor names no batch."))
  const rest = cursor.before ? batches.slice(0, index) : batches.slice(index + 1)
  const data = cursor.before ? rest.slice(-limit) : rest.slice(0, limit)
  return Either.right({
    data: data.map(show),
    has_more: rest.length > limit,
    first_id: data[0]?.id ?? null,
    last_id: data.at(-1)?.id ?? null
  })
}

/** Answers at once, unless a fault is waiting for this kind of request. */
export const serve = ({ dialect, id, nowMs }: Arrival, route: BatchRoute, visit: Visit): Exchange => {
  const send = (status: number, text: string, type = "application/json"): Exchange => ({
    status,
    headers: { "content-type": type },
    writes: [{ atMs: nowMs, text }],
    ending: "end",
    leave: () => {}
  })
  const refuse = (problem: Problem) => send(problem.status, dialect.error(problem, id))
  const fail = (status: number | "drop" | "hang"): Exchange =>
    typeof status === "number"
      ? refuse({ status, message: `Simulated failure with status ${status}.` })
      : { ...send(200, ""), writes: [], ending: status === "drop" ? "reset" : "silence" }

  const fault = route.operation && visit.account.nextFault(route.operation)
  if (fault?.type === "failedCreate" || fault?.type === "failedPoll") return fail(fault.status ?? 500)
  const reply = route.handle(visit)
  if (fault?.type === "lostReply") return fail(fault.status ?? "drop")
  if (Either.isLeft(reply)) return refuse(reply.left)
  if (typeof reply.right !== "string") return send(200, JSON.stringify(reply.right))
  if (fault?.type !== "cutResults") return send(200, reply.right, "application/x-jsonl")
  const half = reply.right.slice(0, reply.right.length / 2)
  return { ...send(200, half, "application/x-jsonl"), ending: fault.cleanly ? "end" : "reset" }
}
