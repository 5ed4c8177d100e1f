/** Standard error, with a status at its foot when it is a terminal. */
import { printable } from "./text.js"

export const isTerminal: boolean = process.stderr.isTTY && process.env.TERM !== "dumb"

let statusHeight = 0

const erase = (): string => {
  const codes = statusHeight === 0 ? "" : `\r\x1b[${statusHeight}A\x1b[J`
  statusHeight = 0
  return codes
}

/** Prints lines that stay, in place of the status. */
export const print = (...lines: ReadonlyArray<string>): void => {
  process.stderr.write(erase() + lines.map((line) => `${printable(line)}\n`).join(""))
}

export const width = (): number => process.stderr.columns || 80

/** Replaces the status. Its lines are cut to the terminal's width, since one that wrapped could not be erased. */
export const showStatus = (lines: ReadonlyArray<string>): void => {
  print(...lines.map((line) => line.slice(0, width() - 1)))
  statusHeight = lines.length
}
