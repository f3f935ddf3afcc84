"use strict";
// Windows has no fence. A user can choose to run a shared project's scripts without one.
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

const FAILED = 125;
const WITH_VALUE = (
  "-c -w --hide --host --keep-env --leftovers --network --on-block --policy --profile --protect --readable " +
  "--report --root --socket --temp --timeout --undo-method --unprotect --writable"
).split(" ");
const SUBCOMMANDS =
  "init allow trust policy why doctor history changes undo snapshot prune setup hook guard pass".split(" ");

/**
 * @param {string} message
 * @returns {number}
 */
function refuse(message) {
  console.error(`fenced: ${message}`);
  return FAILED;
}

/**
 * Quotes a word for cmd.exe, which has to start npm's own `.cmd` commands.
 * @param {string} word
 * @returns {string}
 */
function quote(word) {
  if (/^[\w./\\:=@+-]+$/.test(word)) return word;
  const forProgram = `"${word.replace(/(\\*)"/g, '$1$1\\"').replace(/(\\+)$/, "$1$1")}"`;
  return forProgram.replace(/[()%!^"<>&|]/g, "^$&");
}

/**
 * @param {string[]} words
 * @returns {string | undefined} the line to run, if the words name one
 */
function lineOf(words) {
  let at = 0;
  for (; words[at]?.startsWith("-") && words[at] !== "--"; at += WITH_VALUE.includes(words[at]) ? 2 : 1) {
    if (words[at] === "-c") return words[at + 1];
  }
  if (SUBCOMMANDS.includes(words[at])) return undefined;
  return words.slice(words[at] === "--" ? at + 1 : at).map(quote).join(" ") || undefined;
}

/** @returns {number} */
function main() {
  const consent = path.join(process.env.APPDATA ?? os.homedir(), "fenced", "run-unfenced");
  if (!fs.existsSync(consent)) {
    return refuse(
      "there is no fence on Windows, so the command was not run\n" +
        `  hint: use WSL 2; or, to run commands unfenced on this account, create the file ${consent}`,
    );
  }
  const line = lineOf(process.argv.slice(2));
  if (line === undefined) return refuse("on Windows it can only run a command, unfenced");
  console.error(`fenced: warning: running UNFENCED, with no undo, because ${consent} exists`);
  return spawnSync(line, { shell: true, stdio: "inherit" }).status ?? FAILED;
}

process.exitCode = main();
