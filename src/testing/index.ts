/** A simulated LLM provider, as an in-process `HttpClient` or as a server. */
export * as Simulator from "./Simulator.js"
