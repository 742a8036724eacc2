// Drives `rewarp dap` with VS Code's own test client. Arguments: rewarp, dot.cu, and the launch request.
const assert = require("assert");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

const [rewarp, path, request] = process.argv.slice(2);
const launch = JSON.parse(request);
const client = new DebugClient(rewarp, "dap", "rewarp");
const event = (name) => new Promise((resolve) => client.once(name, resolve));

async function stopAfter(command, threadId) {
  const [{ body }] = await Promise.all([event("stopped"), client.send(command, { threadId })]);
  const [frame] = (await client.stackTraceRequest({ threadId: body.threadId })).body.stackFrames;
  return { ...body, frame };
}

const value = async (stop, expression, context) =>
  (await client.evaluateRequest({ frameId: stop.frame.id, expression, context })).body.result;

async function main() {
  let output = "";
  client.on("output", ({ body }) => (output += body.output));
  await client.start();
  assert((await client.initializeRequest()).body.supportsStepBack);
  await assert.rejects(client.launchRequest({ trace: "missing.rwt" }), /missing.rwt/);
  await Promise.all([event("initialized"), client.launchRequest(launch)]);
  const breakpoints = [{ line: 10, condition: "x == 421" }, { line: 58 }];
  const [first] = (await client.setBreakpointsRequest({ source: { path }, breakpoints })).body.breakpoints;
  client.on("breakpoint", ({ body }) => Object.assign(first, body.breakpoint));

  let stop = await stopAfter("configurationDone");
  assert.deepEqual([stop.reason, stop.frame.line, stop.frame.source.path], ["breakpoint", 10, path]);
  assert.deepEqual([first.verified, first.line], [true, 10]);
  const { threads } = (await client.threadsRequest()).body;
  assert.equal(threads.length, 33);
  assert.equal(threads.find(({ id }) => id == stop.threadId).name, "gpu: block(3,0,0) thread(37,0,0)");

  stop = await stopAfter("next", stop.threadId);
  const [locals] = (await client.scopesRequest({ frameId: stop.frame.id })).body.scopes;
  const { variables } = (await client.variablesRequest(locals)).body;
  assert.equal(variables.find(({ name }) => name == "product").value, "842");
  assert.equal(await value(stop, "product * 0.5", "hover"), "421");
  const change = client.setVariableRequest({ ...locals, name: "x", value: "7" });
  if (launch.trace) await assert.rejects(change, /running program/);
  else assert.deepEqual([(await change).body.value, await value(stop, "x")], ["7", "7"]);
  assert.match(await value(stop, "gpu blocks", "repl"), /\(3,0,0\).*active/);

  stop = await stopAfter("continue", stop.threadId);
  assert.deepEqual([stop.frame.line, await value(stop, "total")], [58, "1047552"]);
  if (launch.trace) {
    stop = await stopAfter("stepBack", stop.threadId);
    assert.deepEqual([stop.reason, stop.frame.line], ["step", 56]);
    stop = await stopAfter("reverseContinue", stop.threadId);
    assert.equal(await value(stop, "blockIdx.x + threadIdx.x"), "40");
    await client.setBreakpointsRequest({ source: { path }, breakpoints: [] });
    assert.match((await stopAfter("continue", stop.threadId)).description, /end of the recording/);
  } else {
    const [exited] = await Promise.all([event("exited"), client.continueRequest({ threadId: stop.threadId })]);
    assert.equal(exited.body.exitCode, 0);
  }
  await assert.rejects(client.send("stackTrace", {}), /malformed/);
  while (!output.includes("dot = 1047552")) await event("output");
  await client.stop();
  console.log("done");
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
