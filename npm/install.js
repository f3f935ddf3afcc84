"use strict";
// Runs before the package's commands are linked. Without it they still work, through sh.
const fs = require("node:fs");
const path = require("node:path");

for (const name of ["fenced", "fenced-shell"]) {
  const command = path.join(__dirname, "bin", `${name}.bin`);
  const native = path.join(__dirname, "native", `${process.platform}-${process.arch}`, name);
  // Other package managers may have written a wrapper that hands the file to sh.
  const isNpm = process.env.npm_config_user_agent?.startsWith("npm/");
  const draft = `${command}.new`;
  if (process.platform === "win32") {
    fs.writeFileSync(draft, '#!/usr/bin/env node\nrequire("../windows.js");\n');
  } else if (isNpm && fs.existsSync(native)) {
    // Through a link the program sees its own name, and finds the other one beside it.
    fs.symlinkSync(path.relative(path.dirname(command), native), draft);
  } else {
    continue;
  }
  fs.renameSync(draft, command);
}
