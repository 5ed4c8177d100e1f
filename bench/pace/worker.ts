/** A child process that runs the trials that it is sent, in virtual time. */
import { inVirtualTime } from "./virtualTime.js"

import { Clock, Effect, Random } from "effect"
import { Simulator } from "effect-spillway/testing"
import { type Client, clients } from "./clients.js"
import { makePlan, type Plan, score } from "./plan.js"
import type { Score } from "./report.js"
import { trials } from "./scenarios.js"

/** A trial's id and the names of the clients to run. The reply is their scores. */
export interface Task {
  readonly trial: string
  readonly clients: ReadonlyArray<string>
}

/** A run is stopped at this many times the ideal, or this many 429s for each job in the plan. */
const patience = 5

const measure = (plan: Plan, client: Client) =>
  Effect.gen(function* () {
    const startMs = yield* Clock.currentTimeMillis
    const finished = new Set<number>()
    let lost = 0
    const run = client.run(plan, (job, isFinished) => (isFinished ? finished.add(job.index) : lost++))
    const storm = Simulator.stats.pipe(
      Effect.delay("1 second"),
      Effect.repeat({ until: ({ throttled }) => throttled > patience * plan.jobs.length })
    )
    yield* Effect.raceFirst(run, storm).pipe(Effect.timeoutOption(Math.ceil(patience * plan.idealMs)))
    const takenMs = (yield* Clock.currentTimeMillis) - startMs
    const injected = (yield* Simulator.calls).filter(({ fault }) => fault === "rateLimited").length
    const throttled = (yield* Simulator.stats).throttled - injected
    return score(plan, { client: client.name, finished, lost, throttled, idleMs: 0, takenMs })
  }).pipe(Effect.provide(Simulator.layer(plan.provider)), Effect.withRandom(Random.make(1)))

const perform = async (task: Task) => {
  const plan = await inVirtualTime(() => Effect.runPromise(makePlan(trials.find(({ id }) => id === task.trial)!)))
  const scores: Array<Score> = []
  for (const client of clients.filter(({ name }) => task.clients.includes(name))) {
    scores.push(await inVirtualTime(() => Effect.runPromise(measure(plan, client))))
  }
  process.send?.(scores)
}

process.on("message", (task: Task) => void perform(task))
