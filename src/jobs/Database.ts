/** Where jobs are kept. */
export { type Database, layer } from "./queue/Database.js"
