/** Chance as a pure function of a seed, so that one call's luck does not depend on how fibers interleave. */

/** Folds a number into a 32-bit hash. */
export const mix = (hash: number, value: number): number => {
  let h = Math.imul(hash, 0x9e3779b1) + value + 0x7f4a7c15
  h = Math.imul(h ^ (h >>> 16), 0x85ebca6b)
  h = Math.imul(h ^ (h >>> 13), 0xc2b2ae35)
  return (h ^ (h >>> 16)) >>> 0
}

/** A number in [0, 1), the same for the same arguments. */
export const draw = (seed: number, index: number): number => mix(seed, index) / 2 ** 32

/** Extends a 53-bit fingerprint with a text: wide enough to key a cache. */
export const fingerprint = (previous: number, text: string): number => {
  let low = previous | 0
  let high = Math.floor(previous / 2 ** 32)
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i)
    low = Math.imul(low ^ code, 0x01000193)
    high = Math.imul(high ^ code, 0x5bd1e995) ^ (high >>> 15)
  }
  return (mix(high, low) >>> 11) * 2 ** 32 + mix(low, text.length)
}
