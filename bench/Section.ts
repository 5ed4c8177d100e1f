/** Narrows a run for a quick try. Each is a part of a name; an absent one matches all. */
export interface Filter {
  readonly scenario?: string | undefined
  readonly client?: string | undefined
}

/** One part of the benchmark, which fills the block of its name in docs/performance.md. */
export interface Section {
  readonly name: string
  /** Measures, and returns Markdown. Progress goes to standard error. A filtered run must write no file. */
  readonly run: (filter: Filter) => Promise<string>
}

/** Whether a run leaves anything out. */
export const isFiltered = (filter: Filter): boolean => filter.scenario !== undefined || filter.client !== undefined
