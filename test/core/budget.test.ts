import { expect, it } from "@effect/vitest"
import * as Budget from "../../src/core/budget.js"

const funds = (nanos: number, tokens = 0) => ({ nanos, tokens })
const terms = { cap: funds(100, 10), windowMs: 1000 }
const account = { spent: funds(50), held: funds(30), endsAtMs: 1000 }

it.each([
  [funds(20), undefined],
  [funds(21), "held"],
  [funds(50), "held"],
  [funds(51), "spent"],
  [funds(1, 11), "spent"]
])("with 50 spent and 30 held of 100, %j meets %s", (amount, obstacle) =>
  expect(Budget.obstacle(account, terms, amount)).toBe(obstacle)
)

it("a new window forgets what was spent and keeps what is held", () => {
  expect(Budget.current(account, 999, terms)).toBe(account)
  expect(Budget.current(account, 1000, terms)).toEqual({ spent: funds(0), held: funds(30), endsAtMs: 2000 })
})
