import { expect, it } from "@effect/vitest"
import { FastCheck as fc } from "effect"
import * as Tenant from "../../src/core/tenant.js"

const calls = fc.array(
  fc.record({ afterMs: fc.nat(30_000), reserved: fc.integer({ min: 1, max: 1000 }), share: fc.nat(100) }),
  { minLength: 5, maxLength: 60 }
)
const figures = fc.record({ rpm: fc.integer({ min: 1, max: 8 }), tpm: fc.integer({ min: 1000, max: 4000 }) })
const seeded = { seed: 1, numRuns: 200 }

it("a sliding window admits a call at the first moment when no 60 s span would pass the limits", () =>
  fc.assert(
    fc.property(figures, calls, ({ rpm, tpm }, calls) => {
      const limits: Tenant.Limits = { algorithm: "sliding-window", rpm, tpm }
      const window = Tenant.make(limits)
      const sent: Array<{ atMs: number; tokens: number }> = []
      const fits = (atMs: number, tokens: number) => {
        const span = sent.filter((call) => call.atMs > atMs - 60_000)
        return span.length < rpm && span.reduce((sum, call) => sum + call.tokens, tokens) <= tpm
      }
      let nowMs = 0
      for (const { afterMs, reserved, share } of calls) {
        const { waitMs } = window.wait((nowMs += afterMs), limits, reserved)
        nowMs += waitMs
        expect(fits(nowMs, reserved)).toBe(true)
        expect(waitMs > 0 && fits(nowMs - 1, reserved)).toBe(false)
        const tokens = Math.floor((reserved * share) / 100)
        window.settle(nowMs, window.take(nowMs, reserved), tokens)
        sent.push({ atMs: nowMs, tokens })
      }
    }),
    seeded
  ))

it.each(["sliding-window", "token-bucket"] as const)("a %s refuses until its wait ends, and no longer", (algorithm) =>
  fc.assert(
    fc.property(figures, calls, (figures, calls) => {
      const limits = { algorithm, ...figures }
      const allowance = Tenant.make(limits)
      let nowMs = 0
      for (const { afterMs, reserved } of calls) {
        const { waitMs } = allowance.wait((nowMs += afterMs), limits, reserved)
        if (waitMs > 0) expect(allowance.wait(nowMs + waitMs - 1, limits, reserved).waitMs).toBe(1)
        expect(allowance.wait((nowMs += waitMs), limits, reserved).waitMs).toBe(0)
        allowance.take(nowMs, reserved)
      }
    }),
    seeded
  )
)

it("only the part of a wait that no settling can shorten is certain", () => {
  const limits: Tenant.Limits = { algorithm: "sliding-window", rpm: Infinity, tpm: 100 }
  const window = Tenant.make(limits)
  const entry = window.take(0, 80)
  expect(window.wait(1000, limits, 50)).toEqual({ waitMs: 59_000, atLeastMs: 0 })
  window.settle(1000, entry, 80)
  expect(window.wait(1000, limits, 50)).toEqual({ waitMs: 59_000, atLeastMs: 59_000 })
})
