/** One trial in virtual time, in which a tenant queues all its calls at once while another calls now and then. */
import { inVirtualTime } from "../pace/virtualTime.js"

import { Clock, Duration, Effect, Random } from "effect"
import { Call, Llm } from "effect-spillway"
import { Simulator } from "effect-spillway/testing"
import { requestOf, stackOf } from "../pace/clients.js"
import type { Job } from "../pace/jobs.js"
import { makePlan, type Plan, score } from "../pace/plan.js"
import { ours, type Score } from "../pace/report.js"
import { dimensions, floodCalls, floodTrials } from "../pace/scenarios.js"

/** The waits are those of the quiet tenant, and the score is of both together. */
export interface Flood extends Score {
  readonly medianMs: number
  readonly p99Ms: number
  readonly targetMs: number
}

/** The time in which the tightest limit refills by an average call. */
const paysForOneMs = ({ costs, trial }: Plan) =>
  Math.max(
    ...dimensions.map((name) => {
      const mean = costs.reduce((sum, cost) => sum + cost[name], 0) / costs.length
      return (60_000 * mean) / (trial.scenario.limits[name] ?? Infinity)
    })
  )

const measure = (plan: Plan) =>
  Effect.gen(function* () {
    const startMs = yield* Clock.currentTimeMillis
    const finished = new Set<number>()
    const call = (job: Job, tenant: string) =>
      Llm.generate(requestOf(job)).pipe(
        Call.with({ tenant }),
        Effect.tap(() => finished.add(job.index)),
        Effect.match({ onFailure: () => Number.MAX_SAFE_INTEGER, onSuccess: ({ waited }) => Duration.toMillis(waited) })
      )

    const few = plan.jobs.slice(floodCalls)
    const gapMs = (0.9 * plan.idealMs) / few.length
    const flood = Effect.forEach(plan.jobs.slice(0, floodCalls), (job) => call(job, "flood"), {
      concurrency: "unbounded"
    })
    const quiet = Effect.forEach(
      few,
      (job, turn) =>
        Effect.flatMap(Random.next, (chance) =>
          Effect.delay(call(job, "quiet"), Math.ceil((turn + chance / 2) * gapMs))
        ),
      { concurrency: "unbounded" }
    )
    const waits = (yield* Effect.zipRight(flood, quiet, { concurrent: true })).toSorted((a, b) => a - b)
    const percentile = (share: number) => waits[Math.ceil(share * waits.length) - 1]!

    const takenMs = (yield* Clock.currentTimeMillis) - startMs
    const { throttled } = yield* Simulator.stats
    const lost = plan.jobs.length - finished.size
    return {
      ...score(plan, { client: ours, finished, lost, throttled, idleMs: 0, takenMs }),
      medianMs: percentile(0.5),
      p99Ms: percentile(0.99),
      // Twice the time for one call of each of the two tenants.
      targetMs: 4 * paysForOneMs(plan)
    } satisfies Flood
  }).pipe(
    Effect.provide(stackOf(plan.trial.scenario)),
    Effect.provide(Simulator.layer(plan.provider)),
    Effect.withRandom(Random.make(1)),
    Effect.withTracerEnabled(false)
  )

const trial = floodTrials.find(({ id }) => id === process.argv[2])!
const plan = await inVirtualTime(() => Effect.runPromise(makePlan(trial)))
console.log(JSON.stringify(await inVirtualTime(() => Effect.runPromise(measure(plan)))))
