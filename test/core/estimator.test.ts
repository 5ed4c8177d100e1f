import { expect, it } from "@effect/vitest"
import * as Estimator from "../../src/core/estimator.js"

const scripts: Array<[sample: string, tokensPerCharacter: number]> = [
  ["the quick brown fox ", 0.19],
  ["שלוםלכולם", 0.4],
  ["سلامدوستان", 0.75],
  ["今日は晴れです", 1.4]
]

const mixture = (n: number) => {
  const features = Estimator.noFeatures()
  let tokens = 0
  scripts.forEach(([sample, rate], i) => {
    const text = sample.repeat(1 + ((n * (7 + 6 * i) + i) % 41))
    Estimator.countText(features, text)
    tokens += text.length * rate
  })
  return { features, tokens }
}

it("learns each script's rate from mixed texts, and grows sure of it", () => {
  let estimator = Estimator.initial
  for (let n = 0; n < 30; n++) estimator = Estimator.learn(estimator, mixture(n).features, mixture(n).tokens)
  for (const [sample, rate] of scripts) {
    const features = Estimator.noFeatures()
    Estimator.countText(features, sample.repeat(100))
    expect(Estimator.estimate(estimator, features) / (sample.length * 100 * rate)).toBeCloseTo(1, 1)
    expect(Estimator.variance(estimator, features)).toBeLessThan(Estimator.variance(Estimator.initial, features) / 10)
  }
})

it("stays unsure of a script that it has not seen", () => {
  const [english, hebrew] = [Estimator.noFeatures(), Estimator.noFeatures()]
  Estimator.countText(english, "word ".repeat(200))
  Estimator.countText(hebrew, "שלום".repeat(200))
  const estimator = Estimator.learn(Estimator.initial, english, 200)
  expect(Estimator.estimate(estimator, hebrew)).toBe(Estimator.estimate(Estimator.initial, hebrew))
  expect(Math.sqrt(Estimator.variance(estimator, hebrew))).toBeGreaterThan(200)
})
