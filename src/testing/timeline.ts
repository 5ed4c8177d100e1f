interface Entry {
  readonly atMs: number
  readonly run: (atMs: number) => void
}

/** Work that is due later and is done, in order of time, only when someone looks: a heap in place of timers. */
export class Timeline {
  private readonly heap: Array<Entry> = []

  add(atMs: number, run: (atMs: number) => void): void {
    let index = this.heap.length
    while (index > 0) {
      const above = (index - 1) >> 1
      const parent = this.heap[above]
      if (parent === undefined || parent.atMs <= atMs) break
      this.heap[index] = parent
      index = above
    }
    this.heap[index] = { atMs, run }
  }

  /** Runs all that is due by `nowMs`, including what that adds. */
  advance(nowMs: number): void {
    for (let first = this.heap[0]; first !== undefined && first.atMs <= nowMs; first = this.heap[0]) {
      this.removeFirst()
      first.run(first.atMs)
    }
  }

  private removeFirst(): void {
    const last = this.heap.pop()
    if (last === undefined || this.heap.length === 0) return
    let index = 0
    for (;;) {
      const left = 2 * index + 1
      const below = (this.heap[left + 1]?.atMs ?? Infinity) < (this.heap[left]?.atMs ?? Infinity) ? left + 1 : left
      const child = this.heap[below]
      if (child === undefined || child.atMs >= last.atMs) break
      this.heap[index] = child
      index = below
    }
    this.heap[index] = last
  }
}
