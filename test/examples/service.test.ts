import { HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { ConfigProvider, Effect, Fiber, Layer, TestClock } from "effect"
import { spawnSync } from "node:child_process"
import { app } from "../../examples/service/app.js"
import { LlmLive } from "../../examples/service/layers.js"

const configured = (variables: Record<string, string>) =>
  Layer.provide(LlmLive, Layer.setConfigProvider(ConfigProvider.fromJson(variables)))

/** Takes two seconds of the clock. */
const ask = (tenant: string, body = '{"prompt":"Hello"}') =>
  Effect.gen(function* () {
    const request = new Request("http://service.test/answer", { method: "POST", headers: { "x-tenant": tenant }, body })
    const handling = yield* Effect.fork(
      Effect.provideService(app, HttpServerRequest.HttpServerRequest, HttpServerRequest.fromWeb(request))
    )
    yield* TestClock.adjust("2 seconds")
    const response = HttpServerResponse.toWeb(yield* Fiber.join(handling))
    const json: unknown = yield* Effect.promise(() => response.json())
    return { status: response.status, retryAfter: Number(response.headers.get("retry-after")), json }
  })

it.effect("tells a tenant over its rate when to come back, and serves the others", () =>
  Effect.gen(function* () {
    expect(yield* ask("acme")).toMatchObject({
      status: 200,
      json: { text: expect.any(String), cost: expect.any(Number) }
    })
    expect((yield* ask("acme")).status).toBe(200)
    expect(yield* ask("acme")).toMatchObject({ status: 429, retryAfter: 56 })
    expect((yield* ask("globex")).status).toBe(200)
    yield* TestClock.adjust("52 seconds")
    expect((yield* ask("acme")).status).toBe(200)
  }).pipe(Effect.provide(configured({ TENANT_RPM: "2" })))
)

it.effect("stops a runaway loop at its budget until the next day, and serves the others", () =>
  Effect.gen(function* () {
    const refusal = yield* Effect.repeat(ask("acme"), { until: ({ status }) => status !== 200 })
    expect(refusal).toMatchObject({ status: 429, json: { error: "The budget is spent" } })
    expect((yield* ask("globex")).status).toBe(200)
    yield* TestClock.adjust(refusal.retryAfter * 1000)
    expect((yield* ask("acme")).status).toBe(200)
  }).pipe(Effect.provide(configured({ TENANT_DAILY_USD: "0.01" })))
)

it.effect("answers a bad tenant or body with a 400", () =>
  Effect.gen(function* () {
    const replies = yield* Effect.all([ask(""), ask("a b"), ask("acme", "{"), ask("acme", '{"prompt":""}')])
    expect(replies.map(({ status }) => status)).toEqual([400, 400, 400, 400])
  }).pipe(Effect.provide(configured({})))
)

it.effect.each([
  ["production", "ANTHROPIC_API_KEY"],
  ["prod", "APP_ENV"]
] as const)("does not start in %s without a good %s", ([APP_ENV, variable]) =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(
      Effect.scoped(Layer.build(configured({ APP_ENV, ANTHROPIC_BASE_URL: "http://llm.test" })))
    )
    expect(JSON.stringify(error)).toContain(variable)
  })
)

it("compiles against the built package", () => {
  const { stdout, status } = spawnSync("npx", ["tsc", "-p", "examples"], { encoding: "utf8" })
  expect({ stdout, status }).toEqual({ stdout: "", status: 0 })
})
