import * as Effect from "effect/Effect"
import * as Quota from "../core/quota.js"
import type { LeaseReport, Levels, Quotas, Reservation } from "./service.js"

interface Account {
  quota: Quota.Quota
  readonly leases: Map<number, Quota.Lease>
}

const atNow = <A>(step: (nowMs: number) => A): Effect.Effect<A> =>
  Effect.clockWith((clock) => Effect.succeed(step(clock.unsafeCurrentTimeMillis())))

const levelsOf = ({ given, stated }: Quota.Quota): Levels => ({
  given,
  stated: stated.buckets,
  learned: stated.newestHeard > 0
})

export const memoryQuotas = (): Quotas => {
  const accounts = new Map<string, Account>()

  const update = (key: string, nowMs: number, rules: Quota.Rules, reports: ReadonlyArray<LeaseReport>): Account => {
    let account = accounts.get(key)
    if (account === undefined) accounts.set(key, (account = { quota: Quota.empty, leases: new Map() }))
    account.quota = Quota.configure(account.quota, nowMs, rules)
    for (const report of reports) {
      const lease = account.leases.get(report.lease)
      if (lease === undefined) continue
      const [quota, next] = Quota.report(account.quota, nowMs, lease, report)
      account.quota = quota
      if (next === undefined) account.leases.delete(lease.number)
      else account.leases.set(lease.number, next)
    }
    return account
  }

  return {
    reserve: (key, rules, reports, demand) =>
      atNow((nowMs): Reservation => {
        const account = update(key, nowMs, rules, reports)
        const wait = Quota.obstacle(account.quota, nowMs, rules, demand)
        if (wait !== undefined) return { _tag: "Wait", ...wait, levels: levelsOf(account.quota) }
        const [quota, lease] = Quota.grant(account.quota, nowMs, demand.cost)
        account.quota = quota
        account.leases.set(lease.number, lease)
        return { _tag: "Granted", lease: lease.number, levels: levelsOf(quota) }
      }),

    report: (key, rules, reports) => atNow((nowMs) => levelsOf(update(key, nowMs, rules, reports).quota))
  }
}
