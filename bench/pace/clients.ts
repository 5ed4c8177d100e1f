/** Spillway and its peers, behind one interface. */
import { HttpClient } from "@effect/platform"
import { Effect, Either, Layer, Redacted } from "effect"
import {
  Anthropic,
  Backoff,
  CircuitBreaker,
  Llm,
  type LlmRequest,
  OpenAi,
  RateLimit,
  Retry,
  Store
} from "effect-spillway"
import type { Job } from "./jobs.js"
import { bottleneck, type OnEnd, type Pacer, retryLoop, sdkQueue, tokenBuckets } from "./peers.js"
import type { Plan } from "./plan.js"
import { ours } from "./report.js"
import type { Scenario } from "./scenarios.js"
import { fetchFrom, send, url } from "./transport.js"
import { apiKey, model } from "./wire.js"

export interface Client {
  readonly name: string
  readonly run: (plan: Plan, onEnd: OnEnd) => Effect.Effect<void, never, HttpClient.HttpClient>
}

/** How many more calls Spillway is handed than the peers keep in flight, so that its queue is never empty. */
const backlog = 1000

/** Spillway as it comes, told no limits. */
export const stackOf = ({ dialect, streaming }: Scenario) => {
  const options = { model, apiKey: Redacted.make(apiKey), streaming }
  const provider =
    dialect === "openai"
      ? OpenAi.layer({ ...options, baseUrl: `${url}/v1` })
      : Anthropic.layer({ ...options, baseUrl: url })
  return provider.pipe(
    RateLimit.enforce(),
    CircuitBreaker.protect(),
    Retry.using(Backoff.standard()),
    Layer.provide(Store.layerMemory)
  )
}

export const requestOf = (job: Job): LlmRequest => ({
  prompt: job.prompt,
  maxTokens: job.maxTokens,
  ...(job.prefix !== undefined && { system: [{ type: "text", text: job.prefix, cache: true }] })
})

const spillway: Client["run"] = ({ concurrency, jobs, trial: { scenario } }, onEnd) => {
  const call = (job: Job) =>
    Llm.generate(requestOf(job)).pipe(
      Effect.either,
      Effect.map((result) => onEnd(job, Either.isRight(result)))
    )
  return Effect.forEach(jobs, call, { concurrency: scenario.callers ?? concurrency + backlog, discard: true }).pipe(
    Effect.provide(stackOf(scenario)),
    Effect.withTracerEnabled(false),
    Effect.orDie
  )
}

const looping =
  (pacer: Pacer): Client["run"] =>
  (plan, onEnd) =>
    Effect.flatMap(HttpClient.HttpClient, (client) => {
      const attempt = pacer(plan, (job) => Effect.runPromise(send(client, plan.trial.scenario.dialect, job)))
      return Effect.promise(() => retryLoop(plan, attempt, onEnd))
    })

const sdk: Client["run"] = (plan, onEnd) =>
  Effect.flatMap(HttpClient.HttpClient, (client) =>
    Effect.promise(() => sdkQueue(plan, { url, fetch: fetchFrom(client) }, onEnd))
  )

export const clients: ReadonlyArray<Client> = [
  { name: ours, run: spillway },
  { name: "loop", run: looping((_, attempt) => attempt) },
  { name: "sdk", run: sdk },
  { name: "bottleneck", run: looping(bottleneck) },
  { name: "buckets", run: looping(tokenBuckets) }
]
