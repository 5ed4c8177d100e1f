/** The running totals of a job. */
import * as Either from "effect/Either"
import { NANOS_PER_DOLLAR } from "../llm/Price.js"
import { promptTokens } from "../llm/Reply.js"
import type { Result } from "./Result.js"

export interface Tally {
  readonly rows: number
  /** Answered by an earlier run. */
  readonly kept: number
  /** What those answers cost, in billionths of a dollar. */
  readonly keptNanos: number
  /** Answers with no known cost, kept or new. The counts below are of this run. */
  unpriced: number
  nanos: number
  succeeded: number
  failed: number
  /** Answers that ended at their `maxTokens`. */
  cutShort: number
  /** Cached or not. */
  inputTokens: number
  outputTokens: number
  /** The time that the answers took, without their waits and failed attempts: in all, and the longest. */
  callMs: number
  longestCallMs: number
  /** Rows that succeeded, by route. */
  readonly served: Map<string, number>
  /** Rows that failed, by the tag of their error. */
  readonly errors: Map<string, number>
}

const nanosOf = (usd = 0): number => Math.round(usd * NANOS_PER_DOLLAR)

/** `keptCosts` has one entry for each answer of an earlier run. */
export const make = (rows: number, keptCosts: ReadonlyArray<number | undefined>): Tally => ({
  rows,
  kept: keptCosts.length,
  keptNanos: keptCosts.reduce((sum: number, cost) => sum + nanosOf(cost), 0),
  unpriced: keptCosts.filter((cost) => cost === undefined).length,
  nanos: 0,
  succeeded: 0,
  failed: 0,
  cutShort: 0,
  inputTokens: 0,
  outputTokens: 0,
  callMs: 0,
  longestCallMs: 0,
  served: new Map(),
  errors: new Map()
})

const count = (counts: Map<string, number>, key: string) => counts.set(key, (counts.get(key) ?? 0) + 1)

export const add = (tally: Tally, { outcome, callMs }: Result): void => {
  if (Either.isLeft(outcome)) {
    tally.failed += 1
    count(tally.errors, outcome.left._tag)
    return
  }
  const { usage, cost, route, stopReason } = outcome.right
  tally.succeeded += 1
  tally.cutShort += stopReason === "maxTokens" ? 1 : 0
  tally.inputTokens += promptTokens(usage)
  tally.outputTokens += usage.outputTokens
  tally.nanos += nanosOf(cost)
  tally.unpriced += cost === undefined ? 1 : 0
  tally.callMs += callMs
  tally.longestCallMs = Math.max(tally.longestCallMs, callMs)
  count(tally.served, route)
}

export const toDo = ({ rows, kept, succeeded, failed }: Tally): number => rows - kept - succeeded - failed
