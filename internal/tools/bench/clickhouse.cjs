// @ts-check
// Runs ClickHouse in this process: one statement a line in, one Answer a line out, as JSON.
// The clock runs around the statement alone, so Node costs ClickHouse nothing.
"use strict";

const { createInterface } = require("node:readline");
const { Session } = require("chdb");

/** @typedef {{seconds: number, rows: string} | {error: string}} Answer */

const session = new Session(process.argv[2]);

/**
 * @param {string} statement
 * @returns {Answer}
 */
function run(statement) {
  try {
    const start = performance.now();
    const rows = session.query(statement, "JSONEachRow");
    return { seconds: (performance.now() - start) / 1000, rows };
  } catch (error) {
    return { error: String(error) };
  }
}

createInterface({ input: process.stdin })
  .on("line", (line) => console.log(JSON.stringify(run(JSON.parse(line)))))
  .on("close", () => session.close());
