import Anthropic from "@anthropic-ai/sdk"
import { expect, it } from "@effect/vitest"
import { Effect, Schedule } from "effect"
import { Simulator } from "effect-spillway/testing"
import OpenAI from "openai"
import { instant } from "./harness.js"

interface Clients {
  readonly anthropic: Anthropic
  readonly openai: OpenAI
  readonly simulator: Simulator.Service
}

const served = (options: Simulator.ServeOptions, test: (clients: Clients) => Promise<void>) => () =>
  Effect.flatMap(Simulator.serve({ ...instant, ...options }), ({ simulator, url }) =>
    Effect.promise(() =>
      test({
        anthropic: new Anthropic({ baseURL: url, apiKey: "key", maxRetries: 0 }),
        openai: new OpenAI({ baseURL: `${url}/v1`, apiKey: "key", maxRetries: 0 }),
        simulator
      })
    )
  )

const prompt = "שלום 😀😀😀😀😀😀😀😀 row 7"
const ask = { model: "a", max_tokens: 200, messages: [{ role: "user" as const, content: prompt }] }
const schema = { type: "object" as const, properties: { city: { type: "string" } }, required: ["city"] }

it.scopedLive(
  "answers Anthropic's client alike, whole and streamed",
  served({ chunks: 50 }, async ({ anthropic }) => {
    const whole = await anthropic.messages.create(ask)
    expect(whole.content).toEqual([{ type: "text", text: expect.stringMatching(`^${Simulator.echo(prompt)}`) }])
    const { content, usage } = whole
    expect(await anthropic.messages.stream(ask).finalMessage()).toMatchObject({
      content,
      usage,
      stop_reason: "end_turn"
    })
    expect(await anthropic.messages.create({ ...ask, max_tokens: 3 })).toMatchObject({
      stop_reason: "max_tokens",
      usage: { output_tokens: 3 }
    })
  })
)

it.scopedLive(
  "answers OpenAI's client alike, whole and streamed",
  served({}, async ({ openai }) => {
    const { choices, usage } = await openai.chat.completions.create(ask)
    expect(choices[0]?.message.content).toContain(prompt)
    expect(
      await openai.chat.completions.stream({ ...ask, stream_options: { include_usage: true } }).finalChatCompletion()
    ).toMatchObject({ usage, choices: [{ finish_reason: "stop", message: { content: choices[0]?.message.content } }] })
  })
)

it.scopedLive(
  "calls tools, then answers their results",
  served({}, async ({ anthropic, openai }) => {
    const tools = [{ name: "weather", input_schema: schema }]
    const called = await anthropic.messages.stream({ ...ask, tools }).finalMessage()
    expect(called).toMatchObject({ stop_reason: "tool_use", content: [{ name: "weather", input: { city: prompt } }] })
    const answered = await anthropic.messages.create({
      ...ask,
      tools,
      messages: [
        ...ask.messages,
        { role: "assistant", content: called.content },
        { role: "user", content: [{ type: "tool_result", tool_use_id: "toolu_1", content: "Sunny" }] }
      ]
    })
    expect(answered.stop_reason).toBe("end_turn")

    const input = JSON.stringify({ city: prompt })
    const chat = await openai.chat.completions
      .stream({ ...ask, tools: [{ type: "function", function: { name: "weather", parameters: schema } }] })
      .finalChatCompletion()
    expect(chat.choices[0]?.message.tool_calls).toMatchObject([{ function: { name: "weather", arguments: input } }])
    const shaped = await openai.chat.completions.create({
      ...ask,
      response_format: { type: "json_schema", json_schema: { name: "place", schema } }
    })
    expect(shaped.choices[0]?.message.content).toBe(input)
  })
)

it.scopedLive(
  "raises each client's own errors",
  served({ rpm: 1, fill: 0, maxBodyBytes: 1000, apiKey: "key" }, async ({ anthropic, openai }) => {
    await expect(anthropic.messages.create(ask)).rejects.toBeInstanceOf(Anthropic.RateLimitError)
    await expect(openai.chat.completions.create(ask)).rejects.toMatchObject({
      status: 429,
      code: "rate_limit_exceeded"
    })
    await expect(openai.withOptions({ apiKey: "other" }).chat.completions.create(ask)).rejects.toMatchObject({
      status: 401
    })
    await expect(anthropic.messages.create({ ...ask, system: "x".repeat(3e6) })).rejects.toMatchObject({ status: 413 })
  })
)

it.scopedLive(
  "breaks real connections",
  served({ faults: [{ type: "reset" }, { type: "cut" }, { type: "errorEvent" }] }, async ({ anthropic, openai }) => {
    await expect(anthropic.messages.create(ask)).rejects.toBeInstanceOf(Anthropic.APIConnectionError)
    let text = ""
    const cut = anthropic.messages.stream(ask).on("text", (delta) => (text += delta))
    await expect(cut.finalMessage()).rejects.toBeInstanceOf(Anthropic.APIConnectionError)
    expect(text).toContain("שלום")
    await expect(openai.chat.completions.stream(ask).finalChatCompletion()).rejects.toThrow(/overloaded/)
  })
)

it.scopedLive(
  "frees the slot of a client that disconnects",
  served({ perToken: "1 minute" }, async ({ anthropic, simulator }) => {
    const stream = await anthropic.messages.create({ ...ask, stream: true })
    expect(Effect.runSync(simulator.stats).inFlight).toBe(1)
    stream.controller.abort()
    const idle = simulator.stats.pipe(
      Effect.filterOrFail(({ inFlight }) => inFlight === 0),
      Effect.retry(Schedule.spaced(5))
    )
    expect(await Effect.runPromise(idle)).toMatchObject({ abandoned: 1, usage: { outputTokens: 0 } })
  })
)

it.scopedLive("says when its port is taken", () =>
  Effect.gen(function* () {
    const port = Number(new URL((yield* Simulator.serve()).url).port)
    const error = yield* Effect.flip(Simulator.serve({ port }))
    expect(error).toMatchObject({ _tag: "ListenError", reason: "PortInUse" })
    expect(error.message).toContain(`Port ${port} is already in use`)
  })
)
