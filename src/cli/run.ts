/** `spillway run`: a file of prompts in, a file of results out. */
import * as Args from "@effect/cli/Args"
import * as Command from "@effect/cli/Command"
import * as Options from "@effect/cli/Options"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { present } from "../jobs/fields.js"
import * as Job from "../jobs/Job.js"
import { toDo } from "../jobs/Tally.js"
import * as Tier from "../policies/Tier.js"
import { misuse } from "./exit.js"
import * as Flags from "./flags.js"
import * as Money from "./money.js"
import * as News from "./news.js"
import * as Screen from "./screen.js"
import * as Stack from "./stack.js"
import * as Text from "./text.js"
import { watch } from "./watch.js"

const model: Flags.Value<Stack.Model> = {
  placeholder: "PROVIDER:MODEL",
  expected: "anthropic:<model> or openai:<model>",
  read: (text) => {
    const [, provider, model] = /^(\w+):(\S+)$/.exec(text) ?? []
    return (provider === "anthropic" || provider === "openai") && model !== undefined ? { provider, model } : undefined
  }
}

const tierNames = Object.keys(Tier.presets).join(", ")

const tier: Flags.Value<Tier.Name> = {
  placeholder: "NAME",
  expected: `the name of a tier (${tierNames})`,
  read: (text) => (Tier.isName(text) ? text : undefined)
}

const flags = {
  input: Args.text({ name: "input" }).pipe(Args.withDescription("A JSONL file with one request a line.")),
  out: Flags.required("out", Flags.path, "The results file. Answers already in it are kept."),
  primary: Flags.required("model", model, "anthropic:<model> or openai:<model>. It wins over a line's own."),
  fallbacks: Flags.repeated("fallback", model, "A model to use when those before it fail."),
  baseUrl: Flags.optional("base-url", Flags.url, "For every route of --model's provider. OpenAI's ends in /v1."),
  simulated: Options.boolean("simulate").pipe(Options.withDescription("Use the built-in simulator. It needs no key.")),
  maxTokens: Flags.optional("max-tokens", Flags.count, "The most output tokens, for lines that give none."),
  tier: Flags.optional("tier", tier, `A first guess at the limits, which headers replace: ${tierNames}.`),
  limits: Flags.limits("A ceiling on --model's"),
  concurrency: Flags.optional("concurrency", Flags.count, "The most calls at once, on all routes together."),
  budget: Flags.optional("budget", Money.usd, "The most to spend, with what the answers in --out cost."),
  prices: Flags.repeated("price", Money.price, "A model's dollars for a million input and output tokens."),
  giveUpAfter: Flags.optional("give-up-after", Flags.duration, "How long to sit out an outage. 10m by default.")
}

// Each client is loaded only when it is used, to keep start-up short.
const network = Layer.unwrapEffect(
  Effect.map(
    Effect.promise(() => import("@effect/platform-node/NodeHttpClient")),
    // It keeps connections alive, waits an hour for headers, and costs half of what the node:http client does.
    (Client) => Client.layerUndici
  )
)

const simulator = ({
  primary,
  fallbacks,
  tier,
  limits
}: Pick<Stack.Options, "primary" | "fallbacks" | "tier" | "limits">) => {
  const ofTier = (route: Stack.Model) =>
    tier !== undefined && route.provider === primary.provider ? present({ ...Tier.limitsFor(tier, route) }) : {}
  const models = {
    ...Object.fromEntries(fallbacks.map((route) => [route.model, ofTier(route)])),
    [primary.model]: { ...ofTier(primary), ...present({ ...limits }) }
  }
  return Layer.unwrapEffect(
    Effect.map(
      Effect.promise(() => import("../testing/index.js")),
      ({ Simulator }) => Simulator.layer({ models, log: 0 })
    )
  )
}

export const run = Command.make("run", flags, (options) =>
  Effect.gen(function* () {
    const { out, primary, simulated } = options
    const news = News.make()
    const stack = Stack.layer({ ...options, attemptFailed: news.attemptFailed })
    const client = simulated ? simulator(options) : network
    const llm = yield* Effect.mapError(Layer.build(Layer.provide(stack, client)), misuse)
    yield* Effect.provide(Money.check(options), llm)
    const job = yield* Effect.mapError(Job.open(options), misuse)

    if (job.backup !== undefined) {
      Screen.print(`${out} held answers to other requests. It has been copied to ${job.backup}.`)
    }
    const where = `${primary.provider}:${primary.model}${simulated ? " (simulated)" : ""}`
    Screen.print(`Running ${Text.rows(toDo(job.tally))} on ${where}`)
    const advise = Effect.sync(() =>
      Screen.print(
        toDo(job.tally) + job.tally.failed === 0
          ? `The results are in ${out}.`
          : `What is done is kept in ${out}. The same command runs the rest.`
      )
    )
    yield* watch(job, news).pipe(
      Effect.ensuring(advise),
      Effect.provide(Money.within(options.budget, job.tally)),
      Effect.provide(llm)
    )
  }).pipe(Effect.scoped)
).pipe(Command.withDescription("Run a file of prompts at the pace of the quota."))
