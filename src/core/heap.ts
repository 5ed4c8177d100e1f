/** A binary min-heap whose members remember their place, so that any of them can be removed in O(log n). */

export interface Placed {
  /** The member's index in its heap; -1 while it is in none. */
  place: number
}

export class Heap<A extends Placed> {
  private items: Array<A> = []

  constructor(private readonly before: (a: A, b: A) => boolean) {}

  get first(): A | undefined {
    return this.items[0]
  }

  add(item: A): void {
    this.put(item, this.items.length)
    this.reorder(item)
  }

  remove(item: A): void {
    if (item.place < 0) return
    const last = this.items.pop()
    if (last !== undefined && last !== item) {
      this.put(last, item.place)
      this.reorder(last)
    }
    item.place = -1
    // Popping never gives the array's room back.
    if (this.items.length === 0) this.items = []
  }

  /** Moves a member whose key has changed. */
  reorder(item: A): void {
    for (;;) {
      const parent = item.place > 0 ? this.items[(item.place - 1) >> 1] : undefined
      const left = this.items[2 * item.place + 1]
      const right = this.items[2 * item.place + 2]
      const child = left !== undefined && right !== undefined && this.before(right, left) ? right : left
      if (parent !== undefined && this.before(item, parent)) this.swap(item, parent)
      else if (child !== undefined && this.before(child, item)) this.swap(item, child)
      else return
    }
  }

  private put(item: A, place: number): void {
    this.items[place] = item
    item.place = place
  }

  private swap(a: A, b: A): void {
    const place = a.place
    this.put(a, b.place)
    this.put(b, place)
  }
}
