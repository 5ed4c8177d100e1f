import * as Duration from "effect/Duration"
import { draw, mix } from "./chance.js"
import type { Downtime, Fault, Options } from "./options.js"

/** A call's place in the run. */
export interface Position {
  readonly model: string
  readonly sinceStartMs: number
  /** Calls before it, in all and to its model. */
  readonly index: number
  readonly modelIndex: number
}

const targets = (item: { readonly model?: string | undefined }, model: string) => (item.model ?? model) === model

const asFault = ({ status }: Downtime): Fault =>
  status === undefined ? { type: "overloaded" } : status === "drop" ? { type: "reset" } : { type: "status", status }

/** Decides which calls go wrong: outages first, then the queue of faults, then the rates. */
export class Script {
  private readonly scripted
  private started: ReadonlyArray<Downtime> = []
  private queue: Array<Fault>

  constructor(private readonly options: Options) {
    this.queue = [...(options.faults ?? [])]
    this.scripted = (options.outages ?? []).map((outage) => ({
      ...outage,
      fromMs: Duration.toMillis(outage.from ?? 0),
      untilMs: Duration.toMillis(outage.until ?? Infinity)
    }))
  }

  startOutage(downtime: Downtime): void {
    this.started = [downtime, ...this.started]
  }

  endOutage(model: string | undefined): void {
    this.started = this.started.filter((downtime) => model !== undefined && downtime.model !== model)
  }

  enqueue(faults: ReadonlyArray<Fault>): void {
    this.queue = this.queue.concat(faults)
  }

  next({ index, model, modelIndex, sinceStartMs }: Position): Fault | undefined {
    const outage =
      this.started.find((downtime) => targets(downtime, model)) ??
      this.scripted.find((outage) => {
        const count = outage.model === undefined ? index : modelIndex
        const inTime = sinceStartMs >= outage.fromMs && sinceStartMs < outage.untilMs
        return (
          targets(outage, model) && inTime && count >= (outage.fromCall ?? 0) && count < (outage.untilCall ?? Infinity)
        )
      })
    if (outage !== undefined) return asFault(outage)

    const queued = this.queue.findIndex((fault) => targets(fault, model))
    if (queued >= 0) return this.queue.splice(queued, 1)[0]

    const luck = mix(this.options.seed ?? 0, index)
    return this.options.faultRates?.find(({ fault, rate }, i) => targets(fault, model) && draw(luck, i) < rate)?.fault
  }
}
