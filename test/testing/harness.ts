import { HttpClient, HttpClientRequest } from "@effect/platform"
import { type Duration, Effect, Fiber, TestClock } from "effect"

export const user = (content: unknown) => ({ messages: [{ role: "user", content }] })

const post = (url: string, headers: Record<string, string>, body: object) =>
  HttpClient.execute(HttpClientRequest.post(url, { headers }).pipe(HttpClientRequest.bodyUnsafeJson(body)))

export const claude = (body: object = {}, headers: Record<string, string> = {}) =>
  post(
    "https://anthropic.test/v1/messages",
    { "x-api-key": "key", "anthropic-version": "2023-06-01", ...headers },
    { model: "a", max_tokens: 10_000, ...user("Hello"), ...body }
  )

export const gpt = (body: object = {}) =>
  post(
    "https://openai.test/chat/completions",
    { authorization: "Bearer key" },
    { model: "a", ...user("Hello"), ...body }
  )

type Sent = ReturnType<typeof post>

export const read = (sent: Sent) =>
  Effect.flatMap(sent, (response) =>
    Effect.map(response.text, (text) => ({ status: response.status, headers: response.headers, text }))
  )

export const json = (sent: Sent) => Effect.map(read(sent), ({ text }) => JSON.parse(text))

export const statuses = (count: number, sent: Sent) =>
  Effect.replicateEffect(
    Effect.map(read(sent), ({ status }) => status),
    count
  )

export const during = <A, E, R>(duration: Duration.DurationInput, effect: Effect.Effect<A, E, R>) =>
  Effect.flatMap(Effect.fork(effect), (fiber) => Effect.zipRight(TestClock.adjust(duration), Fiber.join(fiber)))

export const instant = { firstToken: 0, perToken: 0 }
