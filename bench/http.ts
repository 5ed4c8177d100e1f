/** A few scenarios over real sockets and the real clock: `spillway run` beside the official SDK. */
import { Effect } from "effect"
import { Simulator } from "effect-spillway/testing"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { fileURLToPath } from "node:url"
import { sdkQueue } from "./pace/peers.js"
import { makePlan, type Plan, score } from "./pace/plan.js"
import { ours, report, type Row } from "./pace/report.js"
import { httpTrials } from "./pace/scenarios.js"
import { apiKey, bodyOf, model } from "./pace/wire.js"
import type { Section } from "./Section.js"

const cli = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url))

/** Runs a plan against a server, and gives the indexes of the jobs that it finished. */
type Runner = (plan: Plan, url: string) => Promise<ReadonlySet<number>>

const command: Runner = async ({ jobs, trial: { scenario } }, url) => {
  const folder = await mkdtemp(join(tmpdir(), "spillway-bench-"))
  try {
    const [input, out] = [join(folder, "in.jsonl"), join(folder, "out.jsonl")]
    const { dialect } = scenario
    const lines = jobs.map((job) => {
      const body = bodyOf(dialect, job)
      const request = dialect === "openai" ? { method: "POST", url: "/v1/chat/completions", body } : { params: body }
      return JSON.stringify({ custom_id: `job-${job.index}`, ...request })
    })
    await writeFile(input, lines.join("\n"))
    const flags = [
      "--out",
      out,
      "--model",
      `${dialect}:${model}`,
      "--base-url",
      dialect === "openai" ? `${url}/v1` : url
    ]
    const child = spawn(process.execPath, [cli, "run", input, ...flags], {
      env: { ANTHROPIC_API_KEY: apiKey, OPENAI_API_KEY: apiKey },
      stdio: ["ignore", "ignore", "pipe"],
      timeout: 90_000
    })
    const [log, [code]] = await Promise.all([text(child.stderr), once(child, "close")])
    if (code !== 0) console.error(log)
    const results = (await readFile(out, "utf8"))
      .split("\n")
      .filter((line) => line !== "")
      .map((line): { index: number; status: string } => JSON.parse(line))
    return new Set(results.filter(({ status }) => status === "succeeded").map(({ index }) => index))
  } finally {
    await rm(folder, { recursive: true })
  }
}

const sdk: Runner = async (plan, url) => {
  const finished = new Set<number>()
  await sdkQueue(plan, { url, fetch }, (job, isFinished) => isFinished && finished.add(job.index))
  return finished
}

const runners = Object.entries({ [ours]: command, sdk })

const measure = (plan: Plan, client: string, run: Runner) =>
  Effect.gen(function* () {
    const { simulator, url } = yield* Simulator.serve({ ...plan.provider, log: 1_000_000 })
    const startMs = performance.now()

    // The log says when each call arrived but not when it ended, so the count of replies is watched.
    let last = { served: 0, atMs: 0 }
    const watch = Effect.map(simulator.stats, ({ served }) => {
      if (served > last.served) last = { served, atMs: performance.now() - startMs }
    })
    yield* Effect.forkScoped(Effect.forever(Effect.delay(watch, "5 millis")))
    const finished = yield* Effect.promise(() => run(plan, url))
    yield* watch

    const idleMs = (yield* simulator.calls)[0]?.atMs ?? 0
    const { throttled } = yield* simulator.stats
    const lost = plan.jobs.length - finished.size
    return score(plan, { client, finished, lost, throttled, idleMs, takenMs: last.atMs - idleMs })
  }).pipe(Effect.scoped, Effect.runPromise)

export const section: Section = {
  name: "http",
  run: async (filter) => {
    const chosen = httpTrials.filter(({ id }) => id.includes(filter.scenario ?? ""))
    const clients = runners.filter(([name]) => name.includes(filter.client ?? ""))
    if (chosen.length === 0 || clients.length === 0) return "No scenario and client match the filter."

    const rows: Array<Row> = []
    for (const trial of chosen) {
      const plan = await Effect.runPromise(makePlan(trial))
      rows.push({ trial, scores: await Promise.all(clients.map(([name, run]) => measure(plan, name, run))) })
      console.error(`${rows.length}/${chosen.length} ${trial.id}`)
    }
    return report(rows)
  }
}
