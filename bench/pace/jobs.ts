/** Seeded prompts of varied length and script. */
import { seeded } from "./chance.js"

const vocabulary = {
  english: "the parcel arrived late but works well and support answered every question about delivery price quality",
  hebrew: "החבילה הגיעה באיחור אבל המוצר עובד היטב והשירות ענה על כל שאלה לגבי משלוח מחיר איכות",
  persian: "بسته دیر رسید اما محصول خوب کار میکند و پشتیبانی به همه پرسشها درباره ارسال قیمت کیفیت پاسخ داد",
  japanese:
    "荷物は 遅れて 届きましたが 製品は よく 動きます。 サポートは 配送と 価格と 品質の 質問に すべて 答えました。"
}

export type Language = keyof typeof vocabulary

/** What a scenario's calls look like. Lengths are means. */
export interface Shape {
  /** A prompt has from a fifth to nine fifths of this many words. */
  readonly words: number
  /** Each prompt is in one of these. */
  readonly languages: ReadonlyArray<Language>
  /** The length of a system prompt that all calls share and mark for the cache. */
  readonly prefixWords?: number
  /** A reply has from a half to three halves of this many tokens. */
  readonly outputTokens: number
  readonly maxTokens: number
}

export interface Job {
  readonly index: number
  readonly prompt: string
  readonly prefix: string | undefined
  readonly maxTokens: number
  /** The length of the reply, which only the provider knows. */
  readonly outputTokens: number
}

/** The index of the job that a prompt belongs to. */
export const indexOf = (prompt: string): number => Number.parseInt(prompt)

/** Gives the next job each time that it is called. */
export const jobSource = (shape: Shape): (() => Job) => {
  const random = seeded(1)
  const pick = <A>(items: ReadonlyArray<A>) => items[Math.floor(random() * items.length)]!
  const around = (mean: number, spread: number) => Math.round(mean * (1 + spread * (2 * random() - 1)))
  const write = (language: Language, length: number) => {
    const words = vocabulary[language].split(" ")
    return Array.from({ length }, () => pick(words)).join(language === "japanese" ? "" : " ")
  }
  const prefix = shape.prefixWords === undefined ? undefined : write("english", shape.prefixWords)
  let count = 0
  return () => {
    const index = count++
    const prompt = `${index}: ${write(pick(shape.languages), around(shape.words, 0.8))}`
    return { index, prompt, prefix, maxTokens: shape.maxTokens, outputTokens: around(shape.outputTokens, 0.5) }
  }
}
