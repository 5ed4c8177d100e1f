/**
 * Bounds retries as a share of traffic. Each call adds `ratio` to a balance and each retry takes one; time alone
 * refills `reserve` every ten seconds, so a quiet client can always retry. Good times bank at most ten reserves.
 */

export interface Settings {
  readonly ratio: number
  readonly reserve: number
}

export interface RetryBudget {
  readonly balance: number
  readonly atMs: number
}

const REFILL_MS = 10_000
const BANKED_RESERVES = 10

export const initial = ({ reserve }: Settings): RetryBudget => ({ balance: reserve, atMs: 0 })

export const deposit = (self: RetryBudget, { ratio, reserve }: Settings): RetryBudget => ({
  balance: Math.min(self.balance + ratio, BANKED_RESERVES * Math.max(1, reserve)),
  atMs: self.atMs
})

/** The budget after one retry, or `undefined` if it cannot pay for one. */
export const withdraw = (self: RetryBudget, nowMs: number, { reserve }: Settings): RetryBudget | undefined => {
  const refilled = Math.min(reserve, self.balance + (reserve * Math.max(0, nowMs - self.atMs)) / REFILL_MS)
  const balance = Math.max(self.balance, refilled)
  return balance < 1 ? undefined : { balance: balance - 1, atMs: nowMs }
}
