import { readdirSync } from "node:fs"
import { expect, it } from "vitest"
import { workspace } from "./process.js"

const run = "run in.jsonl --out out.jsonl --model anthropic:main --simulate --max-tokens 60"
const total = (lines: ReadonlyArray<{ cost: number }>) => lines.reduce((sum, { cost }) => sum + cost, 0)

it("stops at the budget, counts it again on the next run, and goes on when it is raised", async (context) => {
  const { prompts, spillway, results } = workspace(context)
  prompts(200)
  const priced = `${run} --price main=1/100`

  const first = await spillway(`${priced} --budget 0.25`)
  expect(first.code).toBe(1)
  expect(first.stderr).toMatch(/Stopped: what is left of --budget[^]+ 0 failed, \d+ still to do[^]+Cost +\$0\.2/)
  expect(total(results())).toBeGreaterThan(0.95 * 0.25)
  expect(total(results())).toBeLessThanOrEqual(0.25)

  const before = results()
  expect((await spillway(`${priced} --budget 0.25`)).code).toBe(1)
  expect((await spillway(`${priced} --budget 0.1`)).code).toBe(1)
  expect(results()).toEqual(before)

  const last = await spillway(`${priced} --budget 5`)
  expect([last.code, results().length]).toEqual([0, 200])
  expect(last.stderr).toMatch(/Cost +\$[\d.]+, and \$0\.2\d* for the rows kept/)
})

it("gives costs with no budget, where the model has a price", async (context) => {
  const { prompts, spillway, results } = workspace(context)
  prompts(1)
  expect((await spillway(`${run} --price anthropic:main=2/10`)).stderr).toMatch(/Cost +\$0\.000\d+\n/)
  const [{ cost, usage }] = results()
  expect(cost).toBeCloseTo((2 * usage.inputTokens + 10 * usage.outputTokens) / 1e6, 9)

  prompts(2)
  expect((await spillway(run)).stderr).toContain("1 row with no price")
  expect(results()[1]).not.toHaveProperty("cost")
})

it.for([
  ["--budget 1", "--price main=IN/OUT"],
  ["--budget 1 --price main=1/2 --fallback anthropic:spare", "--price spare=IN/OUT"],
  ["--price mian=1/2", "--price names mian"],
  ["--price main=1", "--price takes"],
  ["--budget lots", "--budget takes"]
] as const)("refuses %s before it touches anything", async ([flags, message], context) => {
  const { prompts, spillway, folder } = workspace(context)
  prompts(1)
  expect(await spillway(`${run} ${flags}`)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) })
  expect(readdirSync(folder)).toEqual(["in.jsonl"])
})
