/** `POST /answer`, for the tenant in `x-tenant`. It knows `Llm` and nothing of the policies behind it. */
import { HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { Array as Arr, Duration, Effect, Option, Schema } from "effect"
import { Call, Llm, type LlmError } from "effect-spillway"

const MAX_BODY_BYTES = 64 * 1024

const Identity = Schema.Struct({ "x-tenant": Schema.String.pipe(Schema.pattern(/^[\w.-]{1,64}$/)) })
const Question = Schema.Struct({ prompt: Schema.NonEmptyString.pipe(Schema.maxLength(8000)) })

const problem = (status: number, error: string, headers: Record<string, string> = {}) =>
  HttpServerResponse.unsafeJson({ error }, { status, headers })

const comeBack = (status: number, error: string, wait: Duration.DurationInput = "1 second") =>
  problem(status, error, { "retry-after": String(Math.max(1, Math.ceil(Duration.toSeconds(wait)))) })

/** An error's own message names models and limits, so it is for the log and not for the caller. */
const responseTo = (error: LlmError): HttpServerResponse.HttpServerResponse => {
  switch (error._tag) {
    case "Shed":
    case "RateLimited":
      return comeBack(429, "Too many requests", error.retryAfter)
    case "OverBudget":
      return error.retryAfter === undefined
        ? problem(402, "The question could cost more than the whole budget")
        : comeBack(429, "The budget is spent", error.retryAfter)
    case "RequestTooLarge":
    case "ContextTooLong":
      return problem(413, "The prompt is too long")
    case "CircuitOpen":
      return comeBack(503, "No model is available", error.retryAfter)
    case "AllRoutesFailed":
      // The most hopeful route decides: one that is only busy, or else the last.
      return responseTo(
        error.errors.find(({ _tag }) => _tag === "Shed" || _tag === "RateLimited") ?? Arr.lastNonEmpty(error.errors)
      )
    default:
      return problem(503, "No model is available")
  }
}

const read = Effect.all([
  HttpServerRequest.schemaHeaders(Identity).pipe(
    Effect.mapError(() => problem(400, "x-tenant must be 1 to 64 letters, digits, dots, dashes or underscores"))
  ),
  HttpServerRequest.schemaBodyJson(Question).pipe(
    HttpServerRequest.withMaxBodySize(Option.some(MAX_BODY_BYTES)),
    Effect.mapError(() => problem(400, "The body must be JSON with a prompt of 1 to 8,000 characters"))
  )
])

const answer = Effect.flatMap(read, ([{ "x-tenant": tenant }, { prompt }]) =>
  Llm.generate({ prompt, maxTokens: 500 }).pipe(
    Call.with({ tenant, within: "30 seconds" }),
    Effect.tapError((error) => Effect.logWarning(error.message).pipe(Effect.annotateLogs({ tenant }))),
    Effect.mapBoth({
      onFailure: responseTo,
      onSuccess: ({ text, cost, stale }) => HttpServerResponse.unsafeJson({ text, cost, stale: stale !== undefined })
    })
  )
)

export const app = HttpRouter.empty.pipe(HttpRouter.post("/answer", Effect.merge(answer)))
