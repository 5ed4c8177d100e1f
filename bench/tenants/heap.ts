/** A million tenants that call once each, within one minute of virtual time. */
import { inVirtualTime } from "../pace/virtualTime.js"

import { Effect, Layer } from "effect"
import { Budget, Call, Llm, Provider, RateLimit, Store } from "effect-spillway"

/** In bytes, after a collection. */
export interface Heap {
  readonly before: number
  readonly during: number
  readonly after: number
}

const usage = { inputTokens: 12, cacheReadTokens: 0, cacheWriteTokens: 0, outputTokens: 3 }
const reply = Effect.succeed({ content: [{ type: "text" as const, text: "Fine." }], usage })

const stack = Provider.layer({
  provider: "instant",
  model: "a",
  price: { input: 3, output: 15 },
  send: () => reply
}).pipe(
  Budget.enforce({ usd: 1, per: "tenant", window: "1 hour" }),
  RateLimit.perTenant({ rpm: 60, tpm: 100_000 }),
  Layer.provide(Store.layerMemory)
)

const visit = (prefix: string, count: number) =>
  Effect.loop(0, {
    while: (n) => n < count,
    step: (n) => n + 1,
    body: (n) => Llm.generate({ prompt: "Hello", maxTokens: 20 }).pipe(Call.with({ tenant: `${prefix}-${n}` })),
    discard: true
  })

const heapUsed = Effect.sync(() => {
  gc!()
  return process.memoryUsage().heapUsed
})

const onceIdle = Effect.delay(heapUsed, "61 minutes")

const measure = Effect.gen(function* () {
  const before = yield* Effect.zipRight(visit("warm", 1000), onceIdle)
  for (let second = 0; second < 50; second++) yield* Effect.delay(visit(`tenant-${second}`, 20_000), "1 second")
  return { before, during: yield* heapUsed, after: yield* onceIdle } satisfies Heap
}).pipe(Effect.provide(stack), Effect.withTracerEnabled(false))

console.log(JSON.stringify(await inVirtualTime(() => Effect.runPromise(measure))))
