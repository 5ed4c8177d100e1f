/** A job as each API's request. */
import type { Job } from "./jobs.js"

export type Dialect = "anthropic" | "openai"

export const model = "bench"
export const apiKey = "bench-key"

export const openAiBody = (job: Job) => ({
  model,
  max_tokens: job.maxTokens,
  messages: [{ role: "user" as const, content: job.prompt }]
})

export const anthropicBody = (job: Job) => ({
  ...openAiBody(job),
  ...(job.prefix !== undefined && {
    system: [{ type: "text" as const, text: job.prefix, cache_control: { type: "ephemeral" as const } }]
  })
})

export const bodyOf = (dialect: Dialect, job: Job): object => (dialect === "openai" ? openAiBody : anthropicBody)(job)
