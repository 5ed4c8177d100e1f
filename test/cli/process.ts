/** The built command as a real process, in a folder of its own and with none of the developer's keys. */
import { type ChildProcess, spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import type { TestContext } from "vitest"

const main = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url))

export const promptOf = (at: number) => `Question number ${at}?`

export const workspace = ({ onTestFinished }: TestContext) => {
  const folder = mkdtempSync(join(tmpdir(), "spillway-test-"))
  const children: Array<ChildProcess> = []
  onTestFinished(() => {
    children.forEach((child) => child.kill("SIGKILL"))
    rmSync(folder, { recursive: true })
  })

  const start = (command: string, env: Record<string, string> = {}) => {
    const urls = { ANTHROPIC_BASE_URL: "http://provider.invalid", OPENAI_BASE_URL: "http://provider.invalid/v1" }
    const child = spawn(process.execPath, [main, ...command.split(" ")], { cwd: folder, env: { ...urls, ...env } })
    children.push(child)
    const output = { stdout: "", stderr: "" }
    child.stdout.setEncoding("utf8").on("data", (text) => (output.stdout += text))
    child.stderr.setEncoding("utf8").on("data", (text) => (output.stderr += text))
    const ended = once(child, "close").then(([code]) => ({ code, ...output }))
    return { child, ended }
  }

  const write = (name: string, text: string) => writeFileSync(join(folder, name), text)

  return {
    folder,
    start,
    write,
    spillway: (command: string, env?: Record<string, string>) => start(command, env).ended,
    mock: async (flags: string) => String((await once(start(`mock ${flags}`).child.stdout, "data"))[0]).trim(),
    prompts: (count: number) =>
      write(
        "in.jsonl",
        Array.from({ length: count }, (_, at) => JSON.stringify({ id: `r${at}`, prompt: promptOf(at) })).join("\n")
      ),
    results: () =>
      readFileSync(join(folder, "out.jsonl"), "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line))
  }
}
