/** One worker on one job: it holds a lease, and runs the rows in the way that its options ask. */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { Llm } from "../llm/Llm.js"
import type { Price } from "../llm/Price.js"
import { type LlmService, makeService } from "../llm/service.js"
import { shareOf } from "../policies/limiter/share.js"
import { JobError } from "./JobError.js"
import * as Live from "./live.js"
import type { Database } from "./queue/Database.js"
import * as Lease from "./queue/Lease.js"
import type { Ending } from "./Runner.js"

export type Mode = "live" | "batch" | "auto"

export interface Options extends Omit<Live.Options, "afterBatches"> {
  readonly job: string
  /** The share of the primary route's limits that live calls may use. All by default. */
  readonly share?: number | undefined
  readonly mode: Mode
  /** For `auto`: how long the job may take, from the first run that was given this figure. */
  readonly deadline?: Duration.DurationInput | undefined
  /** How often a batch is asked about. */
  readonly poll?: Duration.DurationInput | undefined
  /** The cap on what the job ever spends, over all of its runs. `prices` are as for `Budget.enforce`. */
  readonly budget?: { readonly usd: number; readonly prices?: Readonly<Record<string, Price>> | undefined } | undefined
  /** Hears what happens to batches, in a line of plain words with no prompt in it. */
  readonly onNews?: ((news: string) => void) | undefined
}

const heldTo = (llm: LlmService, share: number): Effect.Effect<LlmService, JobError> => {
  if (share === 1) return Effect.succeed(llm)
  const { limiter } = llm.handler.routes[0]
  return limiter === undefined
    ? new JobError({
        message: "A share of the quota needs RateLimit.enforce on the primary route, which learns the quota"
      })
    : Effect.succeed(makeService(shareOf(llm.handler, limiter, share)))
}

/** Interrupting it aborts the calls under way; `stop` lets them finish. Either way its rows go back to do. */
export const run = (options: Options): Effect.Effect<Ending, JobError, Database | Llm> =>
  Effect.gen(function* () {
    const llm = yield* heldTo(yield* Llm, options.share ?? 1)
    const lease = yield* Lease.acquire(options.job)
    return yield* Effect.raceFirst(Effect.provideService(Live.run(lease, options), Llm, llm), lease.keep)
  }).pipe(Effect.scoped)
