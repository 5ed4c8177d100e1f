/** How a command ends when it does not succeed. */
import * as ConfigError from "effect/ConfigError"
import * as Data from "effect/Data"

/** Exit 2: a bad flag or input, found before anything is sent. */
export class Misuse extends Data.TaggedError("Misuse")<{ readonly message: string }> {}

/** Exit 1: rows failed or are still to do. The summary has said why. */
export class Incomplete extends Data.TaggedError("Incomplete") {}

/** Exit 1: the job could not be started, through no fault of the command. */
export class Halted extends Data.TaggedError("Halted")<{ readonly message: string }> {}

const describe = (error: ConfigError.ConfigError): string => {
  if (ConfigError.isAnd(error) || ConfigError.isOr(error)) return `${describe(error.left)}; ${describe(error.right)}`
  const name = error.path.join(".")
  if (ConfigError.isMissingData(error) && name !== "")
    return `${name} is not set. Set it, or try the run with --simulate`
  return error.message.includes(name) ? error.message : `${name}: ${error.message}`
}

export const misuse = (error: ConfigError.ConfigError | { readonly message: string }): Misuse =>
  new Misuse({ message: ConfigError.isConfigError(error) ? describe(error) : error.message })
