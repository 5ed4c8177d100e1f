import { HttpServer } from "@effect/platform"
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node"
import { Config, Layer } from "effect"
import { createServer } from "node:http"
import { app } from "./app.js"
import { LlmLive } from "./layers.js"

const ServerLive = NodeHttpServer.layerConfig(createServer, {
  host: Config.nonEmptyString("LISTEN_HOST").pipe(Config.withDefault("127.0.0.1")),
  port: Config.port("PORT").pipe(Config.withDefault(3000))
})

HttpServer.serve(app).pipe(
  HttpServer.withLogAddress,
  Layer.provide([ServerLive, LlmLive]),
  Layer.launch,
  NodeRuntime.runMain
)
