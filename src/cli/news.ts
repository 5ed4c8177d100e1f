/** Turns what the routes do into a few lines worth keeping: pacing, 429s, failures, breakers and fallbacks. */
import * as Duration from "effect/Duration"
import { dimensions } from "../core/amounts.js"
import { type LlmError, routeErrors } from "../llm/LlmError.js"
import type { RouteStatus } from "../llm/Route.js"
import { constraints, rate, type Snapshot } from "./progress.js"

/** The same trouble on the same route is reported at most this often. */
const REPEAT_MS = 60_000
/** A limit that has held calls back for less than this is not worth a line. */
const PACING_MS = 500

export interface News {
  /** Hears of an attempt that failed, whether or not it will be retried. */
  readonly attemptFailed: (error: LlmError) => void
  /** What has happened since it was last asked. */
  readonly since: (snapshot: Snapshot) => ReadonlyArray<string>
}

const pacing = ({ name, limiter }: RouteStatus): string | undefined => {
  const dimension = dimensions.find((one) => one === limiter?.waitingFor)
  const state = dimension && limiter?.limits[dimension]
  if (limiter === undefined || dimension === undefined || state === undefined) return undefined
  const windowMs = Duration.toMillis(state.window)
  const heldMs = Duration.toMillis(limiter.heldBy[dimension] ?? 0)
  // A 429 can leave any bucket empty for a while. The limit that sets the pace is one whose refill is being spent.
  const spent = limiter.used[dimension] >= (state.limit * heldMs) / windowMs / 2
  if (heldMs < PACING_MS || !spent) return undefined
  return `${name}: pacing to ${constraints[dimension]}, ${rate(state)}`
}

/** The model's name is enough to tell the routes apart, and keeps a line within a terminal. */
const shortened = (line: string): string => line.replace(/^\w+:(?=\S)/, "")

export const make = (): News => {
  const troubles = new Map<string, string>()
  const saidAtMs = new Map<string, number>()
  const down = new Set<string>()

  return {
    attemptFailed: (error) => {
      for (const one of routeErrors(error)) {
        const status = "status" in one && one.status !== undefined ? ` (HTTP ${one.status})` : ""
        troubles.set(`${one.route} ${one._tag}`, `${one.route}: ${one._tag}${status}: ${one.detail}`)
      }
    },
    since: ({ elapsedMs, routes, progress }) => {
      const lines: Array<string> = []
      const say = (topic: string, line: string | undefined, repeatMs = Infinity) => {
        const lastMs = saidAtMs.get(topic)
        if (line === undefined || (lastMs !== undefined && elapsedMs - lastMs < repeatMs)) return
        saidAtMs.set(topic, elapsedMs)
        lines.push(line)
      }
      troubles.forEach((line, topic) => say(topic, line, REPEAT_MS))
      troubles.clear()
      routes.forEach((route, at) => {
        const { name, breaker, limiter } = route
        say(`${name} pacing ${limiter?.waitingFor}`, pacing(route))
        if (breaker === undefined || breaker.state === "closed") {
          if (down.delete(name)) lines.push(`${name}: recovered, breaker closed`)
        } else if (!down.has(name)) {
          down.add(name)
          lines.push(`${name}: outage, breaker opened after ${breaker.openedBy}`)
        }
        if (at > 0 && progress.own.served.has(name)) say(`${name} serving`, `${name}: serving as the fallback`)
      })
      return lines.map(shortened)
    }
  }
}
