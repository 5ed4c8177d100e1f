/** The state that policies share, as named operations that are each atomic. */
import * as Context from "effect/Context"
import type * as Effect from "effect/Effect"
import type * as Quota from "../core/quota.js"

/** A quota's buckets, as of the store's answer. */
export interface Levels {
  readonly given: Quota.Buckets
  readonly stated: Quota.Buckets
  /** Whether `stated` comes from headers rather than a guess. */
  readonly learned: boolean
}

export type Reservation =
  | { readonly _tag: "Granted"; readonly lease: number; readonly levels: Levels }
  | ({ readonly _tag: "Wait"; readonly levels: Levels } & Quota.Wait)

export interface LeaseReport extends Quota.Report {
  readonly lease: number
}

/** The operations grow with the policies, so this interface is for Spillway's own stores, not for outside ones. */
export interface StoreService {
  /** Applies `reports`, then takes all of `demand` or none of it. */
  readonly reserve: (
    key: string,
    rules: Quota.Rules,
    reports: ReadonlyArray<LeaseReport>,
    demand: Quota.Demand
  ) => Effect.Effect<Reservation>
  /** Applies `reports`. One for a lease that has ended changes nothing. */
  readonly report: (key: string, rules: Quota.Rules, reports: ReadonlyArray<LeaseReport>) => Effect.Effect<Levels>
}

export class Store extends Context.Tag("effect-spillway/Store")<Store, StoreService>() {}
