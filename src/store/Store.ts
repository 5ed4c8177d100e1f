/** Where policies keep the state that routes, and with a shared store processes, have in common. */
import * as Layer from "effect/Layer"
import { makeMemory } from "./memory.js"
import { Store } from "./service.js"

export type { Store }

/** Keeps the state in this process. Provide it once, outside all routes, so that they share it. */
export const layerMemory: Layer.Layer<Store> = Layer.sync(Store, makeMemory)
