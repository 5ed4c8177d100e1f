import * as Effect from "effect/Effect"

/** The real clock never wakes from a longer sleep. */
const LONGEST_TIMER_MS = 2 ** 31 - 1

/** Sleeps for any length of time, rounded up to a whole millisecond because `TestClock` cannot take fractions. */
export const sleep = (ms: number): Effect.Effect<void> => {
  if (ms === Infinity) return Effect.never
  return ms > LONGEST_TIMER_MS
    ? Effect.flatMap(Effect.sleep(LONGEST_TIMER_MS), () => sleep(ms - LONGEST_TIMER_MS))
    : Effect.sleep(Math.ceil(ms))
}
