/** What is said when a run ends. */
import * as Duration from "effect/Duration"
import { bottleneck, type Limit } from "../jobs/bottleneck.js"
import type { JobError } from "../jobs/JobError.js"
import type { Ending } from "../jobs/Runner.js"
import { type Tally, toDo } from "../jobs/Tally.js"
import { type LlmError, routeErrors } from "../llm/LlmError.js"
import { NANOS_PER_DOLLAR } from "../llm/Price.js"
import { constraints, rate, type Snapshot } from "./progress.js"
import * as Text from "./text.js"

export type Outcome = Ending | JobError | { readonly _tag: "Interrupted" }

const causes = (error: LlmError): ReadonlyArray<string> =>
  routeErrors(error).map((one) => `  ${one._tag} on ${one.message}`)

const resets = (error: LlmError, nowMs: number): ReadonlyArray<string> =>
  routeErrors(error).flatMap((one) =>
    one._tag !== "CircuitOpen" && "retryAfter" in one && one.retryAfter && Duration.lessThan(one.retryAfter, "366 days")
      ? [`  ${one.route} resets at ${new Date(nowMs + Duration.toMillis(one.retryAfter)).toISOString()}.`]
      : []
  )

const isOverBudget = (error: LlmError): boolean => routeErrors(error).some(({ _tag }) => _tag === "OverBudget")

const reason = (outcome: Outcome, nowMs: number): ReadonlyArray<string> => {
  switch (outcome._tag) {
    case "Finished":
      return []
    case "Stopped":
    case "Interrupted":
      return ["Interrupted."]
    case "JobError":
      return [`Stopped: ${outcome.message}`]
    case "Spent":
      if (isOverBudget(outcome.error))
        return ["Stopped: what is left of --budget may not pay for the next row. Raise it to go on."]
      return ["Stopped: no route is left.", ...causes(outcome.error), ...resets(outcome.error, nowMs)]
    case "Stalled":
      return ["Gave up: no row has finished in the time allowed by --give-up-after.", ...causes(outcome.error)]
  }
}

const listed = (counts: ReadonlyMap<string, number>): string =>
  Array.from(counts, ([name, count]) => `${name} ${Text.number(count)}`).join(", ")

const cost = ({ nanos, keptNanos, unpriced, kept, succeeded }: Tally): string => {
  if (unpriced > 0 && unpriced === kept + succeeded) return "unknown: give the model a --price"
  return (
    Text.dollars(nanos / NANOS_PER_DOLLAR) +
    (keptNanos > 0 ? `, and ${Text.dollars(keptNanos / NANOS_PER_DOLLAR)} for the rows kept` : "") +
    (unpriced > 0 ? `, leaving out ${Text.rows(unpriced)} with no price` : "")
  )
}

type Fact = readonly [label: string, text: string | false]

const named = (limit: Limit, { routes }: Snapshot): string => {
  if (limit._tag === "Concurrency") return `--concurrency ${limit.calls}`
  const where = routes.length > 1 ? ` on ${limit.route}` : ""
  return limit._tag === "Rate"
    ? `${constraints[limit.dimension]}${where}, ${rate(limit.state)}`
    : constraints.hidden + where
}

const binding = (snapshot: Snapshot): ReadonlyArray<Fact> => {
  if (snapshot.tally.succeeded === 0) return []
  const found = bottleneck(snapshot)
  if (found === undefined) return [["Bound", "by no limit"]]
  const { limit, savingMs, next } = found
  return [
    ["Bound", `by ${named(limit, snapshot)}`],
    ["", `Raising it would save up to ${Text.time(savingMs)}`],
    ["Next", next === undefined ? "only the calls' own time" : named(next, snapshot)]
  ]
}

export const summary = (snapshot: Snapshot, outcome: Outcome, nowMs: number): ReadonlyArray<string> => {
  const { tally, routes, elapsedMs } = snapshot
  const { kept, succeeded, failed, cutShort } = tally
  const left = toDo(tally)
  const throttled = routes.reduce((sum, { limiter }) => sum + (limiter?.throttled ?? 0), 0)
  const perMinute = ((succeeded + failed) * 60_000) / Math.max(1, elapsedMs)
  const facts: ReadonlyArray<Fact> = [
    ["Kept", kept > 0 && `${Text.rows(kept)} from an earlier run`],
    ["Routes", succeeded > 0 && listed(tally.served)],
    ["Errors", failed > 0 && listed(tally.errors)],
    ["Cut", cutShort > 0 && `${Text.rows(cutShort)} ended at the limit on output tokens`],
    ["Tokens", `${Text.number(tally.inputTokens)} in, ${Text.number(tally.outputTokens)} out`],
    ["Cost", cost(tally)],
    ["429s", Text.number(throttled)],
    ["Time", `${Text.time(elapsedMs)}, ${Text.number(perMinute)} rows a minute`],
    ...binding(snapshot)
  ]
  return [
    ...reason(outcome, nowMs),
    `${Text.rows(tally.rows)}: ${Text.number(kept + succeeded)} succeeded, ${Text.number(failed)} failed` +
      (left > 0 ? `, ${Text.number(left)} still to do` : ""),
    ...facts.flatMap(([label, fact]) => (fact === false ? [] : [`  ${label.padEnd(8)}${fact}`]))
  ]
}
