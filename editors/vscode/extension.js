// Tells VS Code to start `rewarp dap` for each session.
const vscode = require("vscode");

exports.activate = (context) => {
  const createDebugAdapterDescriptor = () =>
    new vscode.DebugAdapterExecutable(vscode.workspace.getConfiguration("rewarp").get("path"), ["dap"]);
  context.subscriptions.push(vscode.debug.registerDebugAdapterDescriptorFactory("rewarp", { createDebugAdapterDescriptor }));
};
