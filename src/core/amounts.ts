/** The things that a provider meters, and arithmetic over all of them at once. */

/** `tokens` is one limit over input and output together, as OpenAI has. */
export type Dimension = "requests" | "input" | "output" | "tokens"

export const dimensions: ReadonlyArray<Dimension> = ["requests", "input", "output", "tokens"]

export type PerDimension<A> = { readonly [D in Dimension]: A }

export type Amounts = PerDimension<number>

export const perDimension = <A>(f: (dimension: Dimension) => A): PerDimension<A> => ({
  requests: f("requests"),
  input: f("input"),
  output: f("output"),
  tokens: f("tokens")
})

export const zero: Amounts = { requests: 0, input: 0, output: 0, tokens: 0 }

/** What a provider's bucket must hold to admit a call. It cannot know the output yet, and asks only for some room. */
export const neededOnArrival = (dimension: Dimension, cost: Amounts): number =>
  dimension === "output" ? 1 : cost[dimension]

export const MINUTE_MS = 60_000

/** What a provider said about one limit, as of the moment that it admitted or refused a call. */
export interface Reading {
  readonly limit: number
  /** The time in which `limit` refills: a minute, or a day for Groq's requests. */
  readonly windowMs: number
  /** The true level lay between `least` and `most`; they differ by the header's rounding. */
  readonly least: number
  readonly most: number
}

/** The limit headers of one reply. A limit that was absent or a placeholder has no entry. */
export type Readings = { readonly [D in Dimension]?: Reading }
