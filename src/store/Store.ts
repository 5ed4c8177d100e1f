/** Where policies keep the state that routes, and with a shared store processes, have in common. */
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { memoryBudgets } from "./memoryBudgets.js"
import { memoryQuotas } from "./memoryQuotas.js"
import { memoryTenants } from "./memoryTenants.js"
import { Store } from "./service.js"

export type { Store }

/** Keeps the state in this process. Provide it once, outside all routes, so that they share it. */
export const layerMemory: Layer.Layer<Store> = Layer.scoped(
  Store,
  Effect.all({ quotas: Effect.sync(memoryQuotas), tenants: memoryTenants, budgets: memoryBudgets })
)
