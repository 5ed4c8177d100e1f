/** The demo's input: made-up product reviews, each with the tag that the simulated model gives it. */

const products = [
  "kettle",
  "desk lamp",
  "tent",
  "keyboard",
  "rain jacket",
  "blender",
  "bike lock",
  "backpack",
  "radio",
  "drill",
  "toaster",
  "umbrella"
]

const remarks: ReadonlyArray<readonly [remark: string, tag: string]> = [
  ["arrived two days early and well packed", "delivery"],
  ["fell apart in its second week", "quality"],
  ["costs twice what it did last spring", "price"],
  ["came with a manual for some other product", "instructions"],
  ["was replaced within a day of my call", "support"],
  ["was left in the rain at the wrong door", "delivery"],
  ["still looks new after three winters", "quality"],
  ["is a bargain at the sale price", "price"],
  ["took one minute to set up, thanks to the pictures", "instructions"],
  ["has been with the repair desk since March", "support"],
  ["spent a fortnight at the depot", "delivery"],
  ["rattles whenever I pick it up", "quality"],
  ["is good, but not that much money's worth", "price"],
  ["has a leaflet in print too small to read", "instructions"],
  ["was refunded with no questions asked", "support"],
  ["turned up in a box big enough for a sofa", "delivery"],
  ["survived a fall down the stairs", "quality"],
  ["was cheaper in the shop round the corner", "price"],
  ["needs a step that the guide leaves out", "instructions"],
  ["got me three emails and no answer", "support"],
  ["could be tracked all the way to my street", "delivery"],
  ["feels sturdier than the one it replaced", "quality"]
]

/** The sample as a JSONL file. */
export const jsonl: string = products
  .flatMap((product) => remarks.map(([remark]) => `Tag this review in one word: "The ${product} ${remark}."`))
  .map((prompt, at) => `${JSON.stringify({ id: `review-${at + 1}`, prompt })}\n`)
  .join("")

export const tagOf = (prompt: string): string | undefined => remarks.find(([remark]) => prompt.includes(remark))?.[1]
