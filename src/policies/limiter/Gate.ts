/**
 * The queue in front of one quota.
 *
 * A call that finds the way clear is admitted on its own fiber. Otherwise it parks, and a dispatcher, which lives
 * only while someone waits, admits the calls in turn with one timer between them all.
 */
import type * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { zero } from "../../core/amounts.js"
import { type Entry, FairQueue } from "../../core/fairQueue.js"
import { Heap } from "../../core/heap.js"
import type { Caller } from "../../llm/Caller.js"
import { andFinally, type Restore } from "../../llm/guarded.js"
import { Shed } from "../../llm/LlmError.js"
import type { Constraint } from "../../llm/Route.js"
import type { Admission, Outcome, Permit, Quote, Wait } from "./Admission.js"
import { Alarm } from "./Alarm.js"

/** One policy's terms for its calls. Several may share a gate. */
export interface Terms {
  readonly route: string
  /** `undefined` waits as long as it takes, but not for a route that is out of use. */
  readonly maxWaitMs: number | undefined
  readonly maxQueue: number
}

/** One call's dealings with the gate. */
export interface Visit<A, E, R> {
  readonly terms: Terms
  readonly caller: Caller
  readonly clock: Clock.Clock
  /** Set when another route could take the call. */
  readonly handOverAtMs: number | undefined
  /** Asked again at each attempt, since estimates improve while a call waits. */
  quote(nowMs: number): Quote
  run(permit: Permit): Effect.Effect<A, E, R>
  outcome(permit: Permit, exit: Exit.Exit<A, unknown>): Outcome
}

interface Waiter<A = unknown, E = unknown, R = unknown> {
  readonly visit: Visit<A, E, R>
  readonly giveUpAtMs: number
  place: number
  entry: Entry<Waiter> | undefined
  permit: Permit | undefined
  /** The dispatcher's decision, which may come before the call has begun to listen for it. */
  turn: Effect.Effect<A, E | Shed, R> | undefined
  resume?(turn: Effect.Effect<A, E | Shed, R>): void
}

const turnOf = <A, E, R>(waiter: Waiter<A, E, R>): Effect.Effect<A, E | Shed, R> =>
  Effect.async((resume) => {
    if (waiter.turn === undefined) waiter.resume = resume
    else resume(waiter.turn)
  })

const decide = (waiter: Waiter, turn: Effect.Effect<unknown, unknown, unknown>): void => {
  waiter.turn = turn
  waiter.resume?.(turn)
}

const visiting = <A, E, R>({ visit }: Waiter<A, E, R>, permit: Permit) => Effect.suspend(() => visit.run(permit))

/** A route that takes nothing for longer than this is out of use. */
const LONGEST_PAUSE_MS = 120_000

const deadlineOf = (visit: Waiter["visit"]): number => visit.handOverAtMs ?? visit.caller.deadlineMs

const unsent: Outcome = { used: zero, accepted: false }

export class Gate {
  waitingFor: { readonly on: Constraint; readonly sinceMs: number } | undefined
  readonly heldMs: { [C in Constraint]?: number } = {}
  private readonly queue = new FairQueue<Waiter>()
  private readonly waiters = new Set<Waiter>()
  private readonly expiries = new Heap<Waiter>((a, b) => a.giveUpAtMs < b.giveUpAtMs)
  /** Present while the dispatcher runs. */
  private alarm: Alarm | undefined
  /** A call is being admitted on its own fiber. */
  private admitting = false

  constructor(readonly admission: Admission) {}

  get queued(): number {
    return this.queue.length
  }

  /** Waits for the quota, runs the visit, and settles it on every exit. */
  pass<A, E, R>(makeVisit: () => Visit<A, E, R>): Effect.Effect<A, E | Shed, R> {
    return Effect.uninterruptibleMask((restore) => this.arrive(makeVisit(), restore))
  }

  /** Something has happened that may let the next call go. */
  changed(): void {
    this.alarm?.ring()
  }

  /** Fails every call that is waiting under `terms`. Their visits must have `error` among their own errors. */
  evict(terms: Terms, error: unknown): void {
    for (const waiter of this.waiters) if (waiter.visit.terms === terms) this.refuse(waiter, error)
    this.changed()
  }

  private arrive<A, E, R>(visit: Visit<A, E, R>, restore: Restore): Effect.Effect<A, E | Shed, R> {
    const nowMs = visit.clock.unsafeCurrentTimeMillis()
    const giveUpAtMs = Math.min(deadlineOf(visit), nowMs + (visit.terms.maxWaitMs ?? Infinity))
    const waiter: Waiter<A, E, R> = {
      visit,
      giveUpAtMs,
      place: -1,
      entry: undefined,
      permit: undefined,
      turn: undefined
    }
    if (this.alarm !== undefined || this.admitting) return this.park(waiter, nowMs, restore)

    this.admitting = true
    return Effect.flatMap(this.admission.attempt(nowMs, visit.quote(nowMs), "fresh"), (result) => {
      this.admitting = false
      this.changed()
      if (result._tag === "Wait") return this.park(waiter, nowMs, restore)
      waiter.permit = result
      return this.attend(waiter, visiting(waiter, result), restore)
    })
  }

  private park<A, E, R>(waiter: Waiter<A, E, R>, nowMs: number, restore: Restore): Effect.Effect<A, E | Shed, R> {
    const { terms, caller, clock } = waiter.visit
    if (this.queue.length >= terms.maxQueue) {
      return Effect.fail(new Shed({ route: terms.route, reason: "queueFull", detail: "the queue is full" }))
    }
    const { cost } = waiter.visit.quote(nowMs)
    const size = Math.max(1, cost.input + cost.output)
    waiter.entry = this.queue.add(waiter, nowMs, { priority: caller.priority, tenant: caller.tenant, weight: 1, size })
    this.waiters.add(waiter)
    if (waiter.giveUpAtMs < Infinity) this.expiries.add(waiter)
    if (this.queue.head(nowMs) === waiter.entry || this.expiries.first === waiter) this.changed()
    const attending = this.attend(waiter, turnOf(waiter), restore)
    if (this.alarm !== undefined) return attending
    this.alarm = new Alarm()
    return Effect.zipRight(Effect.forkDaemon(this.dispatch(this.alarm, clock)), attending)
  }

  private attend<A, E, R>(waiter: Waiter<A, E, R>, turn: Effect.Effect<A, E | Shed, R>, restore: Restore) {
    return andFinally(restore(turn), (exit) => Effect.zipRight(this.leave(waiter, exit), exit))
  }

  private leave(waiter: Waiter, exit: Exit.Exit<unknown, unknown>): Effect.Effect<void> {
    const { permit, visit } = waiter
    if (permit !== undefined)
      return this.settle(permit, visit.clock.unsafeCurrentTimeMillis(), visit.outcome(permit, exit))
    if (waiter.entry !== undefined) {
      this.unpark(waiter, false)
      this.changed()
    }
    return Effect.void
  }

  private settle(permit: Permit, nowMs: number, outcome: Outcome): Effect.Effect<void> {
    return Effect.map(this.admission.settle(permit, nowMs, outcome), () => this.changed())
  }

  private unpark(waiter: Waiter, served: boolean): void {
    if (waiter.entry === undefined) return
    if (served) this.queue.take(waiter.entry)
    else this.queue.remove(waiter.entry)
    waiter.entry = undefined
    this.waiters.delete(waiter)
    this.expiries.remove(waiter)
  }

  private refuse(waiter: Waiter, error: unknown): void {
    this.unpark(waiter, false)
    decide(waiter, Effect.fail(error))
  }

  private shed(waiter: Waiter, { waitMs, on }: Wait): void {
    const { terms } = waiter.visit
    const byDeadline = waiter.giveUpAtMs < Infinity && waiter.giveUpAtMs === deadlineOf(waiter.visit)
    this.refuse(
      waiter,
      new Shed({
        route: terms.route,
        reason: byDeadline ? "deadline" : "maxWait",
        detail: `the wait for ${described[on]} would pass ${byDeadline ? "the deadline" : "`maxWait`"}`,
        retryAfter: waitMs < Infinity ? Duration.millis(waitMs) : undefined
      })
    )
  }

  private hold(nowMs: number, on: Constraint | undefined): void {
    const before = this.waitingFor
    if (before !== undefined) this.heldMs[before.on] = (this.heldMs[before.on] ?? 0) + nowMs - before.sinceMs
    this.waitingFor = on === undefined ? undefined : { on, sinceMs: nowMs }
  }

  /** Gives the head of the queue its turn. Ends when the queue is empty. */
  private dispatch(alarm: Alarm, clock: Clock.Clock): Effect.Effect<void> {
    const step: Effect.Effect<void> = Effect.suspend(() => {
      alarm.reset()
      const nowMs = clock.unsafeCurrentTimeMillis()
      if (this.admitting) return Effect.zipRight(alarm.wait(nowMs, Infinity), step)
      // Caution at the start is no reason to turn a call away, so one whose time is up goes if the quota allows.
      const due = this.expiries.first
      const hurried = due !== undefined && due.giveUpAtMs <= nowMs && this.waitingFor?.on === "start"
      const head = hurried ? due : this.queue.head(nowMs)?.value
      if (head === undefined) {
        this.hold(nowMs, undefined)
        this.alarm = undefined
        return Effect.void
      }
      return Effect.flatMap(
        this.admission.attempt(nowMs, head.visit.quote(nowMs), hurried ? "hurried" : "queued"),
        (result) =>
          Effect.zipRight(
            result._tag === "Wait" ? this.stall(head, nowMs, result, alarm) : this.admit(head, nowMs, result),
            step
          )
      )
    })
    return step
  }

  private admit(waiter: Waiter, nowMs: number, permit: Permit): Effect.Effect<void> {
    if (waiter.entry === undefined) return this.settle(permit, nowMs, unsent)
    this.unpark(waiter, true)
    waiter.permit = permit
    decide(waiter, visiting(waiter, permit))
    return Effect.void
  }

  /** With another route to go to, a call also leaves a spent daily limit, or one short pause after another. */
  private outOfUse({ visit }: Waiter, nowMs: number, { waitMs, on }: Wait): boolean {
    if (visit.terms.maxWaitMs !== undefined) return false
    if (visit.handOverAtMs === undefined) return on === "pause" && waitMs > LONGEST_PAUSE_MS
    return nowMs + waitMs - (this.admission.throttledSinceMs ?? nowMs) > LONGEST_PAUSE_MS
  }

  private stall(head: Waiter, nowMs: number, wait: Wait, alarm: Alarm): Effect.Effect<void> {
    this.hold(nowMs, wait.on)
    const waiting = this.queue.length
    // The other waits can end at any moment, with an answer or the end of a call.
    const firm = wait.waitMs < Infinity && wait.on !== "start"
    if (firm && (nowMs + wait.waitMs > head.giveUpAtMs || this.outOfUse(head, nowMs, wait))) this.shed(head, wait)
    for (let due = this.expiries.first; due !== undefined && due.giveUpAtMs <= nowMs; due = this.expiries.first) {
      if (wait.on === "start") return Effect.void
      this.shed(due, wait)
    }
    if (this.queue.length < waiting) return Effect.void
    return alarm.wait(nowMs, Math.min(nowMs + wait.waitMs, this.expiries.first?.giveUpAtMs ?? Infinity))
  }
}

const described: Record<Constraint, string> = {
  requests: "the request limit",
  input: "the input token limit",
  output: "the output token limit",
  tokens: "the token limit",
  concurrency: "a free slot",
  pause: "the end of a 429's pause",
  start: "the first replies",
  hidden: "a limit that the provider does not state"
}
