/** Every scenario and client in virtual time, shared between two child processes. */
import { fork } from "node:child_process"
import { on } from "node:events"
import { writeFile } from "node:fs/promises"
import { chart } from "./pace/chart.js"
import { clients } from "./pace/clients.js"
import { report, type Row, type Score } from "./pace/report.js"
import { trials } from "./pace/scenarios.js"
import type { Task } from "./pace/worker.js"
import { isFiltered, type Section } from "./Section.js"

const processes = 2

export const section: Section = {
  name: "pace",
  run: async (filter) => {
    const chosen = trials.filter(({ id }) => id.includes(filter.scenario ?? ""))
    const names = clients.map(({ name }) => name).filter((name) => name.includes(filter.client ?? ""))
    if (chosen.length === 0 || names.length === 0) return "No scenario and client match the filter."

    const rows: Array<Row> = []
    const pending = chosen.entries()
    const work = async () => {
      const child = fork(new URL("pace/worker.ts", import.meta.url))
      const exit = new AbortController()
      child.once("exit", (code) => exit.abort(new Error(`A worker exited with code ${code}`)))
      const replies = on(child, "message", { signal: exit.signal })
      for (const [index, trial] of pending) {
        const startMs = performance.now()
        child.send({ trial: trial.id, clients: names } satisfies Task)
        const [scores]: [Array<Score>] = (await replies.next()).value
        rows[index] = { trial, scores }
        console.error(
          `${index + 1}/${chosen.length} ${trial.id} ${((performance.now() - startMs) / 1000).toFixed(1)} s`
        )
      }
      await replies.return?.()
      child.disconnect()
    }
    await Promise.all(Array.from({ length: Math.min(processes, chosen.length) }, work))

    if (isFiltered(filter)) return report(rows)
    await writeFile(new URL("../docs/pace.svg", import.meta.url), chart(rows))
    return `![Each client's lowest pace and most 429s in each scenario](pace.svg)\n\n${report(rows)}`
  }
}
