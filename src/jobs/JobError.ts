import type { PlatformError } from "@effect/platform/Error"
import * as Data from "effect/Data"

/** A job's input or results file cannot be used. The message names the file, the line and the cause, never a prompt. */
export class JobError extends Data.TaggedError("JobError")<{ readonly message: string }> {}

/** A failure of the file system, after what was being tried: "Cannot read in.jsonl". */
export const because =
  (what: string) =>
  (error: PlatformError): JobError =>
    new JobError({ message: `${what}: ${error.description ?? error.message}` })

export const atLine = (file: string, line: number, problem: string): JobError =>
  new JobError({ message: `${file}, line ${line}: ${problem}` })
