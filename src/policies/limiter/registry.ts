/** Gives all policies with one store and one key the same gate, for as long as any of them lives. */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { perDimension } from "../../core/amounts.js"
import type { Limits, Rules } from "../../core/quota.js"
import { Store, type StoreService } from "../../store/service.js"
import { Admission } from "./Admission.js"
import { Gate } from "./Gate.js"

interface Shared {
  readonly gate: Gate
  readonly members: Set<Rules>
}

const registries = new WeakMap<StoreService, Map<string, Shared>>()

const lower = (a: Limits, b: Limits): Limits =>
  perDimension((d) => (a[d] === undefined || b[d] === undefined ? (a[d] ?? b[d]) : Math.min(a[d], b[d])))

/** Where members disagree about a limit, the lowest holds. */
const strictest = (members: Iterable<Rules>): Rules =>
  Array.from(members).reduce((a, b) => ({
    given: lower(a.given, b.given),
    guessed: lower(a.guessed, b.guessed),
    concurrency: Math.min(a.concurrency, b.concurrency)
  }))

export const gateFor = (
  key: string,
  rules: Rules,
  startsBlind: boolean
): Effect.Effect<Gate, never, Store | Scope.Scope> =>
  Effect.flatMap(Store, (store) => {
    const gates = registries.get(store) ?? new Map<string, Shared>()
    registries.set(store, gates)
    const join = Effect.sync(() => {
      const shared = gates.get(key) ?? {
        gate: new Gate(new Admission(store, key, rules, startsBlind)),
        members: new Set()
      }
      gates.set(key, shared)
      shared.gate.admission.rules = strictest(shared.members.add(rules))
      shared.gate.changed()
      return shared
    })
    const leave = ({ gate, members }: Shared) =>
      Effect.sync(() => {
        members.delete(rules)
        if (members.size === 0) gates.delete(key)
        else gate.admission.rules = strictest(members)
        gate.changed()
      })
    return Effect.map(Effect.acquireRelease(join, leave), ({ gate }) => gate)
  })
