/** Spillway and its peers, behind one interface. */
import { HttpClient } from "@effect/platform"
import { Effect, Either, Layer, Redacted } from "effect"
import { Anthropic, Backoff, CircuitBreaker, Llm, OpenAi, RateLimit, Retry, Store } from "effect-spillway"
import type { Job } from "./jobs.js"
import { bottleneck, type OnEnd, type Pacer, retryLoop, sdkQueue, tokenBuckets } from "./peers.js"
import type { Plan } from "./plan.js"
import { ours } from "./report.js"
import { fetchFrom, send, url } from "./transport.js"
import { apiKey, model } from "./wire.js"

export interface Client {
  readonly name: string
  readonly run: (plan: Plan, onEnd: OnEnd) => Effect.Effect<void, never, HttpClient.HttpClient>
}

/** How many more calls Spillway is handed than the peers keep in flight, so that its queue is never empty. */
const backlog = 1000

const spillway: Client["run"] = ({ concurrency, jobs, trial: { scenario } }, onEnd) => {
  const options = { model, apiKey: Redacted.make(apiKey) }
  const provider =
    scenario.dialect === "openai"
      ? OpenAi.layer({ ...options, baseUrl: `${url}/v1` })
      : Anthropic.layer({ ...options, baseUrl: url })
  const stack = provider.pipe(
    RateLimit.enforce(),
    CircuitBreaker.protect(),
    Retry.using(Backoff.standard()),
    Layer.provide(Store.layerMemory)
  )
  const call = (job: Job) =>
    Llm.generate({
      prompt: job.prompt,
      maxTokens: job.maxTokens,
      ...(job.prefix !== undefined && { system: [{ type: "text", text: job.prefix, cache: true }] })
    }).pipe(
      Effect.either,
      Effect.map((result) => onEnd(job, Either.isRight(result)))
    )
  return Effect.forEach(jobs, call, { concurrency: scenario.callers ?? concurrency + backlog, discard: true }).pipe(
    Effect.provide(stack),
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
