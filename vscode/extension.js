// Starts `tilebasic lsp`, which does all the work.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

async function deactivate() {
  const old = client;
  client = undefined;
  if (old?.isRunning()) await old.stop();
}

async function restart() {
  await deactivate();
  const command = vscode.workspace.getConfiguration("tilebasic").get("path");
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "tilebasic" }));
  client = new LanguageClient("tilebasic", "TileBASIC", { command, args: ["lsp"] }, { documentSelector });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(
      `Cannot run "${command} lsp". Install TileBASIC, or give its place in the setting tilebasic.path.`,
    );
  }
}

function activate(context) {
  context.subscriptions.push(
    vscode.commands.registerCommand("tilebasic.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("tilebasic.path")) restart();
    }),
  );
  return restart();
}

module.exports = { activate, deactivate };
