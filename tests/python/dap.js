// Drives `rewarp dap` through a recording of lines.py. Arguments: rewarp, the trace, the source, and its line `add`.
const assert = require("assert");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

const [rewarp, trace, path, line] = process.argv.slice(2);
const client = new DebugClient(rewarp, "dap", "rewarp");
const event = (name) => new Promise((resolve) => client.once(name, resolve));

async function stopAfter(command, threadId) {
  const [{ body }] = await Promise.all([event("stopped"), client.send(command, { threadId })]);
  const frames = (await client.stackTraceRequest({ threadId: body.threadId })).body.stackFrames;
  return { ...body, frames };
}

async function main() {
  await client.start();
  await client.initializeRequest();
  await Promise.all([event("initialized"), client.launchRequest({ trace })]);
  const breakpoints = [{ line: Number(line), condition: "amount == 4" }];
  assert((await client.setBreakpointsRequest({ source: { path }, breakpoints })).body.breakpoints[0].verified);

  let stop = await stopAfter("configurationDone");
  const [add, work] = stop.frames;
  assert.deepEqual([stop.reason, add.source.path, add.line, work.name], ["breakpoint", path, Number(line), "work"]);
  const [locals] = (await client.scopesRequest({ frameId: work.id })).body.scopes;
  const { variables } = (await client.variablesRequest(locals)).body;
  assert.equal(variables.find(({ name }) => name == "square").value, "4");
  assert.equal((await client.evaluateRequest({ frameId: add.id, expression: "self.total" })).body.result, "1");

  const members = async (parent) => (await client.variablesRequest(parent)).body.variables;
  const [self] = await members((await client.scopesRequest({ frameId: add.id })).body.scopes[0]);
  const total = (await members(self)).find(({ name }) => name == "total");
  assert.deepEqual([total.value, total.evaluateName, total.variablesReference], ["1", "self.total", 0]);

  stop = await stopAfter("stepBack", stop.threadId);
  assert.deepEqual([stop.frames[0].name, stop.frames[0].line], ["work", work.line]);
  await client.disconnectRequest();
  console.log("done");
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
