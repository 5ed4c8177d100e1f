import Anthropic from "@anthropic-ai/sdk"
import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Simulator } from "effect-spillway/testing"
import OpenAI, { toFile } from "openai"

const served =
  (batch: Simulator.BatchOptions, test: (clients: { anthropic: Anthropic; openai: OpenAI }) => Promise<void>) => () =>
    Effect.flatMap(Simulator.serve({ batch }), ({ url }) =>
      Effect.promise(() =>
        test({
          anthropic: new Anthropic({ baseURL: url, apiKey: "key", maxRetries: 0 }),
          openai: new OpenAI({ baseURL: `${url}/v1`, apiKey: "key", maxRetries: 0 })
        })
      )
    )

const collect = async <A>(items: AsyncIterable<A>) => {
  const all: Array<A> = []
  for await (const item of items) all.push(item)
  return all
}

const ask = { model: "a", max_tokens: 200, messages: [{ role: "user" as const, content: "שלום 😀" }] }
const request = (custom_id: string, params: object = {}) => ({ custom_id, params: { ...ask, ...params } })

const line = (custom_id: string, body: object = {}) =>
  JSON.stringify({ custom_id, method: "POST", url: "/v1/chat/completions", body: { ...ask, ...body } })

const submit = async (openai: OpenAI, ...lines: ReadonlyArray<string>) => {
  const file = await toFile(Buffer.from(lines.join("\r\n")), "in.jsonl")
  const { id } = await openai.files.create({ file, purpose: "batch" })
  const endpoint = "/v1/chat/completions"
  return openai.batches.create({ input_file_id: id, endpoint, completion_window: "24h", metadata: { job: "j" } })
}

it.scopedLive(
  "runs a batch for Anthropic's client, and reports a bad row only afterwards",
  served({ duration: 0, others: [{ dialect: "anthropic" }] }, async ({ anthropic: { messages } }) => {
    const created = await messages.batches.create({ requests: [request("a"), request("b", { stream: true })] })
    expect(created).toMatchObject({ request_counts: { processing: 2 }, results_url: null })
    const results = await collect(await messages.batches.results(created.id))
    expect(Object.fromEntries(results.map(({ custom_id, result }) => [custom_id, result]))).toMatchObject({
      a: { message: { content: [{ text: expect.stringContaining("שלום 😀") }] } },
      b: { type: "errored", error: { error: { type: "invalid_request_error" } } }
    })
    const listed = await collect(messages.batches.list({ limit: 1 }))
    expect(listed).toMatchObject([{ id: created.id, request_counts: { succeeded: 1, errored: 1 } }, {}])
    expect((await messages.batches.list({ before_id: listed[1]?.id ?? "" })).data).toMatchObject([{ id: created.id }])
  })
)

it.scopedLive(
  "refuses what Anthropic refuses at once",
  served({ maxRequests: 2, maxBytes: 1000 }, async ({ anthropic: { messages } }) => {
    const refused = (...requests: Array<ReturnType<typeof request>>) =>
      expect(messages.batches.create({ requests })).rejects
    await refused(request("a/b")).toThrow("requests.0.custom_id")
    await refused(request("a"), request("a")).toThrow("unique")
    await refused(request("a"), request("b"), request("c")).toThrow("at most 2")
    await refused(request("a", { system: "x".repeat(1000) })).toMatchObject({ status: 413 })
  })
)

it.scopedLive(
  "runs a batch for OpenAI's client, with errors in a file of their own",
  served({ duration: 0 }, async ({ openai }) => {
    const created = await submit(openai, line("a"), line("b", { messages: [] }))
    expect(created).toMatchObject({ status: "validating", request_counts: { total: 0 }, metadata: { job: "j" } })
    const batch = await openai.batches.retrieve(created.id)
    expect(batch).toMatchObject({ status: "completed", request_counts: { total: 2, completed: 1, failed: 1 } })
    const read = async (id = "") => (await openai.files.content(id)).json()
    expect(await read(batch.output_file_id)).toMatchObject({ custom_id: "a", response: { status_code: 200 } })
    expect(await read(batch.error_file_id)).toMatchObject({ custom_id: "b", response: { status_code: 400 } })
  })
)

it.scopedLive(
  "fails a bad file after OpenAI's create has succeeded",
  served({}, async ({ openai }) => {
    for (const second of ["{", line("a"), line("b", { model: "b" })]) await submit(openai, line("a"), second)
    const listed = await collect(openai.batches.list({ limit: 2 }))
    expect(listed).toMatchObject(
      ["mismatched_model", "duplicate_custom_id", "invalid_json_line"].map((code) => ({
        status: "failed",
        errors: { data: [{ code, line: 2 }] }
      }))
    )
  })
)

it.scopedLive(
  "cancels for both clients",
  served({ duration: "1 hour", cancelDelay: 0 }, async ({ anthropic: { messages }, openai }) => {
    const first = await messages.batches.create({ requests: [request("a")] })
    expect((await messages.batches.cancel(first.id)).processing_status).toBe("canceling")
    expect(await collect(await messages.batches.results(first.id))).toMatchObject([{ result: { type: "canceled" } }])
    const second = await submit(openai, line("a"))
    expect((await openai.batches.cancel(second.id)).status).toBe("cancelling")
    expect(await openai.batches.retrieve(second.id)).toMatchObject({ status: "cancelled", output_file_id: null })
  })
)
