import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"

const LINE_FEED = 0x0a

/** Text by the line. Unlike `Stream.splitLines`, it fails as soon as a line passes `maxBytes`. */
export const lines =
  <E2>(maxBytes: number, tooLong: () => E2) =>
  <E>(bytes: Stream.Stream<Uint8Array, E>): Stream.Stream<string, E | E2> =>
    Stream.suspend(() => {
      const decoder = new TextDecoder()
      let line = ""
      let size = 0

      const feed = (chunk: Uint8Array): Effect.Effect<ReadonlyArray<string>, E2> => {
        const whole: Array<string> = []
        for (let start = 0; start < chunk.length;) {
          const found = chunk.indexOf(LINE_FEED, start)
          const end = found === -1 ? chunk.length : found
          size += end - start
          if (size > maxBytes) return Effect.failSync(tooLong)
          line += decoder.decode(chunk.subarray(start, end), { stream: found === -1 })
          if (found !== -1) {
            whole.push(line)
            line = ""
            size = 0
          }
          start = end + 1
        }
        return Effect.succeed(whole)
      }

      return Stream.concat(
        Stream.mapConcatEffect(bytes, feed),
        Stream.sync(() => line)
      )
    })
