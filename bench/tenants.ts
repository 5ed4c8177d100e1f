/** What one tenant's flood does to another, and what tenants leave in memory. */
import { execFile } from "node:child_process"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"
import { floodTrials } from "./pace/scenarios.js"
import type { Section } from "./Section.js"
import type { Flood } from "./tenants/flood.js"
import type { Heap } from "./tenants/heap.js"

const measure = async <A>(script: string, ...args: ReadonlyArray<string>): Promise<A> => {
  const path = fileURLToPath(new URL(`tenants/${script}.ts`, import.meta.url))
  const flags = ["--expose-gc", "--max-old-space-size=3072", "--import", "tsx"]
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, path, ...args])
  console.error(script, ...args)
  return JSON.parse(stdout)
}

const mark = (figure: string, holds: boolean) => (holds ? figure : `**${figure} ✗**`)

const floods = async (scenario: string) => {
  const rows: Array<string> = []
  for (const trial of floodTrials.filter(({ id }) => id.includes(scenario))) {
    const { medianMs, p99Ms, targetMs, pace, throttled, lost } = await measure<Flood>("flood", trial.id)
    const waits = [medianMs, mark(String(p99Ms), p99Ms < targetMs), Math.round(targetMs)]
    const totals = [mark(pace.toFixed(1), pace >= 97), throttled.toFixed(1), mark(String(lost), lost === 0)]
    rows.push(`| ${[trial.scenario.title, ...waits, ...totals].join(" | ")} |`)
  }
  if (rows.length === 0) return ""
  return [
    "| Bound by | Median wait, ms | 99th percentile, ms | Target, ms | Total pace, % | 429s per 100 jobs | Lost |",
    "| --- | --: | --: | --: | --: | --: | --: |",
    ...rows
  ].join("\n")
}

const heap = async () => {
  const { before, during, after } = await measure<Heap>("heap")
  return [
    "| Heap, MB | Before | With every window open | Once the windows have passed |",
    "| --- | --: | --: | --: |",
    `| A million tenants | ${[before, during, after].map((bytes) => (bytes / 1e6).toFixed(1)).join(" | ")} |`
  ].join("\n")
}

export const section: Section = {
  name: "tenants",
  run: async ({ scenario = "" }) =>
    (await Promise.all([floods(scenario), "heap".includes(scenario) ? heap() : ""])).join("\n\n")
}
