// node run.mjs PROGRAM ARGUMENT...: runs a WASI program, which may read the tests' fixtures.
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const preopens = { "tests/support/fixtures": "tests/support/fixtures" };
const wasi = new WASI({ version: "preview1", args, env: process.env, preopens });
const imports = { wasi_snapshot_preview1: wasi.wasiImport };
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), imports);
process.exitCode = wasi.start(instance);
