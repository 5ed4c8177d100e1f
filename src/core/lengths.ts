/** Learns how long replies are. `maxTokens` is usually many times the real length. */

export interface Lengths {
  readonly replies: number
  readonly mean: number
  readonly variance: number
}

export const initial: Lengths = { replies: 0, mean: 0, variance: 0 }

/** Too high a guess idles the quota until the first reply; too low a one only borrows from the next minute. */
const firstGuess = (maxTokens: number): number => Math.min(Math.max(256, maxTokens / 16), 1024)

/** The averages cover about this many replies. */
const MEMORY = 30

export const learn = (self: Lengths, tokens: number): Lengths => {
  const weight = 1 / Math.min(self.replies + 1, MEMORY)
  const error = tokens - self.mean
  return {
    replies: self.replies + 1,
    mean: self.mean + weight * error,
    variance: (1 - weight) * (self.variance + weight * error ** 2)
  }
}

export const expected = (self: Lengths, maxTokens: number): number =>
  Math.min(maxTokens, self.replies === 0 ? firstGuess(maxTokens) : self.mean)

/** Of one reply's length, with the doubt about the mean that a few replies leave. */
export const variance = (self: Lengths, maxTokens: number): number =>
  self.variance + (expected(self, maxTokens) / 2) ** 2 / (self.replies + 1)
