/** What the policies cost in CPU and memory, around a provider that answers at once. */
import { execFileSync } from "node:child_process"
import { fileURLToPath } from "node:url"
import type { Calls, Queue } from "./overhead/measure.js"
import type { Section } from "./Section.js"

const script = fileURLToPath(new URL("overhead/measure.ts", import.meta.url))

const measure = (...args: ReadonlyArray<string>): unknown =>
  JSON.parse(execFileSync(process.execPath, ["--expose-gc", "--import", "tsx", script, ...args], { encoding: "utf8" }))

/** The middle one of three runs. */
const queue = (who: string, count: number): Queue =>
  Array.from({ length: 3 }, () => measure(who, String(count)) as Queue).toSorted((a, b) => a.drainMs - b.drainMs)[1]!

const mark = (figure: string, holds: boolean) => (holds ? figure : `**${figure} ✗**`)

const run = async () => {
  const { bareUs, oursUs, peerUs } = measure("calls") as Calls
  const bare = queue("bare", 100_000)
  const row = (label: string, who: string) => {
    const [few, many] = [queue(who, 10_000), queue(who, 100_000)]
    const [ratio, extraKb] = [many.drainMs / bare.drainMs, (many.bytesEach - bare.bytesEach) / 1024]
    const each = `${(few.drainMs / 10).toFixed(0)} → ${(many.drainMs / 100).toFixed(0)}`
    const cells = [mark(`${ratio.toFixed(2)}×`, ratio <= 1.5), mark(extraKb.toFixed(1), extraKb <= 2), each]
    return `| ${label} | ${(many.drainMs / 1000).toFixed(2)} | ${cells.join(" | ")} |`
  }
  return [
    "| Around the provider | µs added to a call |",
    "| --- | --: |",
    `| Limiter, breaker, retry and fallback | ${mark((oursUs - bareUs).toFixed(1), oursUs <= peerUs)} |`,
    `| Three of Effect's \`RateLimiter\` and \`Effect.retry\` | ${(peerUs - bareUs).toFixed(1)} |`,
    "",
    `The bare call takes ${bareUs.toFixed(1)} µs.`,
    "",
    "| 100,000 waiting in | Seconds to drain | Of bare | KB each above bare | µs a call, 10,000 → 100,000 |",
    "| --- | --: | --: | --: | --: |",
    `| Bare fibers on a latch | ${(bare.drainMs / 1000).toFixed(2)} | | | |`,
    row("The limiter alone", "limiter"),
    row("Limiter, breaker, retry and fallback", "stack")
  ].join("\n")
}

export const section: Section = { name: "overhead", run }
