/** Which models serve each environment, and what each tenant may take of them. */
import { FetchHttpClient } from "@effect/platform"
import { Config, Effect, flow, Layer } from "effect"
import {
  Anthropic,
  Backoff,
  Budget,
  CircuitBreaker,
  Fallback,
  RateLimit,
  ResponseCache,
  Retry,
  Store
} from "effect-spillway"
import { Simulator } from "effect-spillway/testing"

const resilient = (limits?: RateLimit.Options) =>
  flow(
    RateLimit.enforce({ maxWait: "5 seconds", ...limits }),
    CircuitBreaker.protect(),
    Retry.using(Backoff.standard())
  )

const models = {
  production: Anthropic.layer({ model: "claude-sonnet-5-5" }).pipe(
    resilient(),
    Fallback.to(Anthropic.layer({ model: "claude-haiku-5-5" }).pipe(resilient())),
    Layer.provide(FetchHttpClient.layer)
  ),
  // A ceiling leaves the rest of a shared key to production.
  staging: Anthropic.layer({ model: "claude-haiku-5-5" }).pipe(
    resilient({ rpm: 30 }),
    Layer.provide(FetchHttpClient.layer)
  ),
  development: Anthropic.layer({
    model: "simulated",
    apiKey: "none",
    baseUrl: "http://llm.test",
    price: { input: 3, output: 15 }
  }).pipe(resilient(), Layer.provide(Simulator.layer()))
}

const settings = Config.all({
  environment: Config.literal(
    "production",
    "staging",
    "development"
  )("APP_ENV").pipe(Config.withDefault("development")),
  rpm: Config.integer("TENANT_RPM").pipe(Config.withDefault(20)),
  usd: Config.number("TENANT_DAILY_USD").pipe(Config.withDefault(1))
})

export const LlmLive = Layer.unwrapEffect(
  Effect.map(settings, ({ environment, rpm, usd }) =>
    models[environment].pipe(
      ResponseCache.serveStale({ maxAge: "1 hour" }),
      Budget.enforce({ usd, per: "tenant", window: "1 day" }),
      // A caller over its limit is told when to come back, and does not hold a connection open.
      RateLimit.perTenant({ rpm, maxWait: 0 }),
      Layer.provide(Store.layerMemory)
    )
  )
)
