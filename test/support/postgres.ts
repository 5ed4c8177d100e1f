/** A PostgreSQL server of the test's own, in a temporary folder and on a free loopback port. */
import { Effect } from "effect"
import { execFile } from "node:child_process"
import { chmodSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs"
import { type AddressInfo, createServer } from "node:net"
import { tmpdir } from "node:os"
import { delimiter, join } from "node:path"
import { promisify } from "node:util"

const debian = "/usr/lib/postgresql"
const folders = [
  ...(process.env["PATH"] ?? "").split(delimiter),
  ...(existsSync(debian) ? readdirSync(debian).map((version) => join(debian, version, "bin")) : [])
]
const bin = folders.find((folder) => ["initdb", "pg_ctl", "postgres"].every((name) => existsSync(join(folder, name))))

export const hasPostgres = bin !== undefined

if (!hasPostgres) {
  if (process.env["SPILLWAY_NO_SKIPS"]) throw new Error("PostgreSQL is not installed, and SPILLWAY_NO_SKIPS is set")
  process.stderr.write("Skipping the PostgreSQL tests: its server is not installed.\n")
}

/** PostgreSQL refuses to run as root. */
const program = (name: string, ...args: Array<string>) => {
  const [command, ...rest] = [
    ...(process.getuid?.() === 0 ? ["runuser", "-u", "nobody", "--"] : []),
    join(bin!, name),
    ...args
  ]
  return Effect.promise(() => promisify(execFile)(command, rest, { cwd: tmpdir() }))
}

const freePort = Effect.async<number>((resume) => {
  const server = createServer().listen(0, "127.0.0.1", () => {
    const { port } = server.address() as AddressInfo
    server.close(() => resume(Effect.succeed(port)))
  })
})

/** The URL of a new, empty server, which stops when the Scope closes. */
export const postgres = () =>
  Effect.gen(function* () {
    const folder = yield* Effect.acquireRelease(
      Effect.sync(() => mkdtempSync(join(tmpdir(), "spillway-pg-"))),
      (folder) => Effect.sync(() => rmSync(folder, { recursive: true, force: true }))
    )
    chmodSync(folder, 0o777)
    const data = join(folder, "data")
    const port = yield* freePort
    const settings = `-h 127.0.0.1 -p ${port} -k '' -c fsync=off`
    yield* program("initdb", "-D", data, "-U", "spillway", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
    yield* Effect.acquireRelease(
      program("pg_ctl", "-D", data, "-l", join(folder, "log"), "-o", settings, "-w", "start"),
      () => program("pg_ctl", "-D", data, "-m", "immediate", "stop")
    )
    return `postgres://spillway@127.0.0.1:${port}/postgres`
  })
