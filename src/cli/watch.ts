/** Runs a job in view: progress and news while it lasts, and the summary however it ends. */
import type { FileSystem } from "@effect/platform/FileSystem"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import type { Job } from "../jobs/Job.js"
import { toDo } from "../jobs/Tally.js"
import { Llm } from "../llm/Llm.js"
import { Incomplete } from "./exit.js"
import type { News } from "./news.js"
import * as Progress from "./progress.js"
import * as Screen from "./screen.js"
import { type Outcome, summary } from "./summary.js"
import * as Text from "./text.js"

const FRAME_MS = 200
const RATE_FRAMES = 150
const PLAIN_LINE_MS = 5000

/** Fails with `Incomplete` unless every row has succeeded. */
export const watch = (job: Job, news: News): Effect.Effect<void, Incomplete, Llm | FileSystem> =>
  Effect.gen(function* () {
    const { tally, concurrency } = job
    const startedAtMs = yield* Clock.currentTimeMillis
    const recent = [{ elapsedMs: 0, done: 0 }]
    let plainAtMs = 0

    const look = Effect.zipWith(Llm.routes, Clock.currentTimeMillis, (routes, nowMs): Progress.Snapshot => {
      const now = { elapsedMs: nowMs - startedAtMs, done: tally.succeeded + tally.failed }
      if (recent.push(now) > RATE_FRAMES) recent.shift()
      const [then = now] = recent
      const rowsPerSecond = ((now.done - then.done) * 1000) / Math.max(1, now.elapsedMs - then.elapsedMs)
      return { elapsedMs: now.elapsedMs, tally, concurrency, routes, rowsPerSecond }
    })

    const note = ({ elapsedMs }: Progress.Snapshot, line: string) =>
      Screen.print(`${Text.time(elapsedMs).padStart(7)}  ${line}`)

    const frame = Effect.map(Effect.delay(look, FRAME_MS), (snapshot) => {
      news.since(snapshot).forEach((line) => note(snapshot, line))
      if (Screen.isTerminal) {
        Screen.showStatus(Progress.bar(snapshot, Screen.width()))
      } else if (snapshot.elapsedMs - plainAtMs >= PLAIN_LINE_MS) {
        plainAtMs = snapshot.elapsedMs
        note(snapshot, Progress.plain(snapshot))
      }
    })

    const conclude = (outcome: Outcome) =>
      Effect.map(look, (snapshot) => Screen.print("", ...summary(snapshot, outcome, startedAtMs + snapshot.elapsedMs)))

    yield* Effect.fork(Effect.forever(frame)).pipe(
      Effect.flatMap((frames) => Effect.ensuring(Effect.merge(job.run), Fiber.interrupt(frames))),
      Effect.onExit((exit) =>
        Exit.isSuccess(exit)
          ? conclude(exit.value)
          : Effect.when(conclude({ _tag: "Interrupted" }), () => Exit.isInterrupted(exit))
      ),
      Effect.filterOrFail(
        ({ _tag }) => _tag === "Finished" && tally.failed + toDo(tally) === 0,
        () => new Incomplete()
      )
    )
  })
