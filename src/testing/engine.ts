/** The provider itself: a state machine that is told the time. The Layer and the server only carry out its plans. */
import * as DateTime from "effect/DateTime"
import * as Duration from "effect/Duration"
import * as Either from "effect/Either"
import * as Answer from "./answer.js"
import { anthropic } from "./anthropic.js"
import { draw, mix } from "./chance.js"
import { type Dialect, type HeaderMap, invalid, type Problem } from "./dialect.js"
import { type Counts, Log, type LoggedCall, type Stats, Tally } from "./ledger.js"
import { type Arrival, type Exchange, Model, refuse } from "./model.js"
import { openai } from "./openai.js"
import { given, type Limits, type Options } from "./options.js"
import { type Amounts, dimensions, noAmounts } from "./quota.js"
import { Script } from "./script.js"
import { Timeline } from "./timeline.js"

export interface Request {
  readonly method: string
  readonly path: string
  readonly headers: HeaderMap
  /** Absent when it is past `maxBodyBytes`. */
  readonly body: string | undefined
}

interface Route {
  readonly method: string
  /** Matches the end of the path, so that any base URL works. */
  readonly suffix: string
  readonly dialect: Dialect
  readonly handle: (arrival: Arrival, body: string, headers: HeaderMap) => Exchange
}

interface Change {
  readonly atMs: number
  readonly limits: Limits
  readonly model?: string | undefined
}

const keyOf = (headers: HeaderMap) =>
  headers["x-api-key"] ?? headers["api-key"] ?? headers.authorization?.replace(/^Bearer\s*/i, "")

const attempt = <A>(run: () => A, what: string): Either.Either<A, Problem> =>
  Either.try({ try: run, catch: (cause) => invalid(cause instanceof RangeError ? `${what}: ${cause.message}` : what) })

const total = (all: ReadonlyArray<Amounts>): Amounts => {
  const sum = noAmounts()
  for (const dimension of dimensions) sum[dimension] = Math.round(all.reduce((n, each) => n + each[dimension], 0))
  return sum
}

const counts = (tally: Tally, models: ReadonlyArray<Model>): Counts => ({
  ...tally.counts,
  usage: { ...tally.usage },
  charged: total(models.map(({ quota }) => quota.charged)),
  takenByOthers: total(models.map(({ quota }) => quota.takenByOthers))
})

export class Engine {
  readonly script: Script
  readonly maxBodyBytes: number
  /** The network's delay on the way in, and on the way back. */
  readonly inboundMs: number
  readonly outboundMs: number

  private readonly timeline = new Timeline()
  private readonly models = new Map<string, Model>()
  private readonly tally = new Tally()
  private readonly log: Log
  /** Changes made while running, for the models that have yet to be called. */
  private readonly changes: Array<Change> = []
  private readonly routes: ReadonlyArray<Route> = [
    { method: "POST", suffix: "/messages", dialect: anthropic, handle: (...args) => this.generate(...args) },
    { method: "POST", suffix: "/chat/completions", dialect: openai, handle: (...args) => this.generate(...args) }
  ]

  constructor(
    private readonly options: Options,
    private readonly startMs: number
  ) {
    this.script = new Script(options)
    this.log = new Log(options.log ?? 1000)
    this.maxBodyBytes = options.maxBodyBytes ?? 32 * 2 ** 20
    const networkMs = Math.ceil(Duration.toMillis(options.network ?? 0))
    this.inboundMs = Math.floor(networkMs / 2)
    this.outboundMs = networkMs - this.inboundMs
  }

  open(request: Request, nowMs: number): Exchange {
    this.timeline.advance(nowMs)
    const route = this.routes.find(({ method, suffix }) => method === request.method && request.path.endsWith(suffix))
    const dialect = route?.dialect ?? ("anthropic-version" in request.headers ? anthropic : openai)
    const record: Arrival["record"] = {
      atMs: nowMs - this.startMs,
      model: undefined,
      status: undefined,
      outcome: "inFlight",
      usage: undefined,
      throttledBy: undefined,
      fault: undefined
    }
    const arrival = { id: this.tally.counts.received + 1, nowMs, dialect, record }
    const exchange = this.dispatch(arrival, route, request)

    const [first] = exchange.writes
    if (first !== undefined) record.status = exchange.status
    this.log.add(record)
    const date = DateTime.toDateUtc(DateTime.unsafeMake(first?.atMs ?? nowMs)).toUTCString()
    return { ...exchange, headers: { date, [dialect.idHeader]: `req_${arrival.id}`, ...exchange.headers } }
  }

  setLimits(nowMs: number, limits: Limits, model: string | undefined): void {
    this.timeline.advance(nowMs)
    this.changes.push({ atMs: nowMs, limits, model })
    for (const [name, { quota }] of this.models) if ((model ?? name) === name) quota.change(nowMs, limits)
  }

  stats(nowMs: number): Stats {
    this.timeline.advance(nowMs)
    for (const { quota } of this.models.values()) quota.advance(nowMs)
    return {
      ...counts(this.tally, [...this.models.values()]),
      models: Object.fromEntries([...this.models].map(([name, model]) => [name, counts(model.tally, [model])]))
    }
  }

  calls(nowMs: number): ReadonlyArray<LoggedCall> {
    this.timeline.advance(nowMs)
    return this.log.read()
  }

  private dispatch(arrival: Arrival, route: Route | undefined, { body, headers }: Request): Exchange {
    const fail = (problem: Problem) => refuse(arrival, this.tally, problem)
    const { apiKey, requireKey = true } = this.options
    const key = keyOf(headers)
    if (route === undefined) {
      const known = this.routes.map(({ method, suffix }) => `${method} /v1${suffix}`).join(", ")
      return fail({ status: 404, code: "unknown_url", message: `No such route. The simulator serves ${known}.` })
    }
    if (body === undefined) return fail({ status: 413, message: `The request exceeds ${this.maxBodyBytes} bytes.` })
    if (requireKey && !key) return fail({ status: 401, message: "An API key is required." })
    if (apiKey !== undefined && key !== apiKey) return fail({ status: 401, message: "The API key is invalid." })
    return route.handle(arrival, body, headers)
  }

  private generate(arrival: Arrival, text: string, headers: HeaderMap): Exchange {
    const { dialect, id, nowMs, record } = arrival
    const { answer, seed = 0 } = this.options
    const parsed = attempt(() => {
      const body: unknown = JSON.parse(text)
      return Either.map(dialect.parse(body, headers), (call) => ({ body, call }))
    }, "The request body is not valid JSON").pipe(Either.flatMap((result) => result))
    if (Either.isLeft(parsed)) return refuse(arrival, this.tally, parsed.left)

    const { body, call } = parsed.right
    const model = this.model(call.model, nowMs)
    record.model = call.model
    const fallback = attempt(() => Answer.byDefault(call, seed, model.options.outputTokens), "Invalid schema")
    if (Either.isLeft(fallback)) return refuse(arrival, model.tally, fallback.left)

    const fault = this.script.next({
      model: call.model,
      sinceStartMs: record.atMs,
      index: id - 1,
      modelIndex: model.tally.counts.received
    })
    record.fault = fault?.type
    return model.take(arrival, call, fault, draw(mix(seed, -1), id), () => {
      const own = answer?.({ dialect: dialect.name, model: call.model, prompt: call.prompt, body })
      return own === undefined ? fallback.right : Answer.fromAnswer(own, call)
    })
  }

  /** A model is made at its first call, as if it had stood idle since the start. */
  private model(name: string, nowMs: number): Model {
    const known = this.models.get(name)
    if (known !== undefined) return known
    const options = { ...this.options, ...given(this.options.models?.[name] ?? {}) }
    const model = new Model(options, this.startMs, this.timeline, this.tally)
    this.models.set(name, model)
    const changes: ReadonlyArray<Change> = [
      ...(options.changes ?? []).map((limits) => ({ atMs: this.startMs + Duration.toMillis(limits.at), limits })),
      ...this.changes.filter((change) => (change.model ?? name) === name)
    ]
    for (const { atMs, limits } of changes.toSorted((a, b) => a.atMs - b.atMs)) {
      if (atMs <= nowMs) model.quota.change(atMs, limits)
      else this.timeline.add(atMs, () => model.quota.change(atMs, limits))
    }
    return model
  }
}
