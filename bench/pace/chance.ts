/** Numbers from 0 to 1 that a seed decides: a counter through MurmurHash3's finalizer. */
export const seeded = (seed: number): (() => number) => {
  let counter = seed
  return () => {
    counter = (counter + 0x9e3779b9) | 0
    let bits = Math.imul(counter ^ (counter >>> 16), 0x85ebca6b)
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35)
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32
  }
}
