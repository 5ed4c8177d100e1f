import { describe, expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { RateLimit, Store } from "effect-spillway"
import { Database, Jobs } from "effect-spillway/jobs"
import { Simulator } from "effect-spillway/testing"
import { openAi } from "../../providers/support.js"
import { hasPostgres, postgres } from "../../support/postgres.js"
import { enqueue, JOB, paidOnce, price, withClient, work } from "./support.js"

describe.runIf(hasPostgres)("on PostgreSQL", () => {
  const simulator = Simulator.layer({
    outputTokens: 10,
    batch: { duration: 200, expireRate: 0.1, faults: [{ type: "lostReply" }] }
  })
  const world = openAi({ price }).pipe(
    RateLimit.enforce({ rpm: 6000 }),
    Layer.provide(Store.layerMemory),
    Layer.provideMerge(simulator),
    Layer.merge(Layer.unwrapScoped(Effect.map(postgres(), Database.layer)))
  )

  it.live("four workers share a job's batches and its budget", () =>
    Effect.gen(function* () {
      yield* enqueue(120, (index) => (index % 20 === 0 ? { priority: "urgent" } : {}))
      const worker = work({ mode: "auto", deadline: "1 hour", poll: 100, budget: { usd: 2.5 } })
      yield* Effect.all([worker, worker, worker, worker], { concurrency: "unbounded" }).pipe(
        withClient(() => ({ maxRequests: 25 }))
      )
      expect((yield* paidOnce(120)).batches.billed).toBeGreaterThan(100)
      expect((yield* Jobs.status(JOB)).cost).toBeLessThan(2.5)
    }).pipe(Effect.provide(world))
  )
})
