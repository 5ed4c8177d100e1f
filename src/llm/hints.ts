/** Reads the two fields by which any error, ours or a user's, can steer a retry. */
import * as Duration from "effect/Duration"
import * as Predicate from "effect/Predicate"
import { isDuration } from "./options.js"

export const isRetryable = (error: unknown): boolean =>
  !Predicate.hasProperty(error, "retryable") || error.retryable !== false

/** A wait that is zero or negative counts as absent. */
export const retryAfterMs = (error: unknown): number | undefined => {
  if (!Predicate.hasProperty(error, "retryAfter") || !isDuration(error.retryAfter)) return undefined
  const ms = Math.ceil(Duration.toMillis(error.retryAfter))
  return ms > 0 ? ms : undefined
}
