/** A scripted provider, and the small tools that tests of policies share. */
import { Clock, Duration, Effect, Exit, Fiber, Layer, Supervisor, TestClock } from "effect"
import {
  Llm,
  type LlmError,
  type LlmRequest,
  type PreparedRequest,
  Provider,
  RateLimited,
  Store,
  Unavailable
} from "effect-spillway"

export type Report = (progress: Provider.Progress) => void

export interface Attempt {
  /** Counts from 0. */
  readonly n: number
  readonly prompt: string
  readonly request: PreparedRequest
  readonly report: Report
}

export const usage = (inputTokens: number, outputTokens: number, cacheReadTokens = 0) => ({
  inputTokens,
  outputTokens,
  cacheReadTokens,
  cacheWriteTokens: 0
})

export const say = (text: string, used = usage(10, 5)): Effect.Effect<Provider.Completion> =>
  Effect.succeed({ content: [{ type: "text", text }], usage: used })

export const write = (report: Report, text: string) =>
  Effect.sync(() => report({ _tag: "Output", characters: text.length, delta: { _tag: "Text", text } }))

export const down = (route = "fake") => new Unavailable({ route, detail: "overloaded", status: 529 })

export const throttled = (retryAfter?: Duration.DurationInput) =>
  new RateLimited({
    route: "fake",
    detail: "",
    limits: [],
    retryAfter: retryAfter === undefined ? undefined : Duration.decode(retryAfter)
  })

export const fake = (
  name: string,
  answer: (attempt: Attempt) => Effect.Effect<Provider.Completion, LlmError> = () => say(name),
  definition: Partial<Provider.Definition> = {}
) => {
  /** When each attempt was sent, and with what. */
  const times: Array<number> = []
  const prompts: Array<string> = []
  const layer = Provider.layer({
    provider: "fake",
    model: name,
    name,
    ...definition,
    send: (request, report) =>
      Effect.flatMap(Clock.currentTimeMillis, (now) => {
        const part = request.messages.at(-1)?.content.at(-1)
        const prompt = part?.type === "text" ? part.text : ""
        prompts.push(prompt)
        return answer({ n: times.push(now) - 1, prompt, request, report })
      })
  })
  return { layer, times, prompts }
}

export const ask = (prompt = "hello", more: LlmRequest = {}) => Llm.generate({ prompt, ...more })

export const using = <E, R>(layer: Layer.Layer<Llm, E, R>) => Effect.provide(Layer.provide(layer, Store.layerMemory))

/** Runs `effect` while `duration` of virtual time passes. It must have ended by then. */
export const during = <A, E, R>(duration: Duration.DurationInput, effect: Effect.Effect<A, E, R>) =>
  Effect.gen(function* () {
    const fiber = yield* Effect.fork(effect)
    yield* TestClock.adjust(duration)
    const exit = yield* Fiber.poll(fiber)
    return yield* exit._tag === "Some" ? exit.value : Exit.die(new Error("The effect was still running"))
  })

/** The result with the time at which it came. */
export const timed = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.zip(effect, Clock.currentTimeMillis)

export const many = <A, E, R>(count: number, make: (i: number) => Effect.Effect<A, E, R>) =>
  Effect.all(
    Array.from({ length: count }, (_, i) => make(i)),
    { concurrency: "unbounded" }
  )

export const primary = Effect.map(Llm.routes, (routes) => routes[0]!)

/** Runs `effect`, and counts the fibers that it leaves running: a forgotten timer or dispatcher is one. */
export const fibersLeftBy = <A, E, R>(effect: Effect.Effect<A, E, R>) =>
  Effect.gen(function* () {
    const supervisor = yield* Supervisor.track
    yield* Effect.supervised(effect, supervisor)
    yield* TestClock.adjust(0)
    return (yield* supervisor.value).length
  })
