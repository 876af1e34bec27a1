// Asks heeded's hook about each tool call. Only a refusal stops the call: after any error it goes ahead.
import { execFile } from "node:child_process"

const ask = (payload) =>
  new Promise((resolve) => {
    const options = { timeout: settings.timeout }
    const hook = execFile("/bin/sh", ["-c", settings.command], options, (_, answer) => resolve(answer))
    hook.stdin.on("error", () => {})
    hook.stdin.end(JSON.stringify(payload))
  })

export const HeededEnforce = async ({ directory }) => ({
  "tool.execute.before": async ({ tool, sessionID }, { args }) => {
    const payload = { session_id: sessionID, cwd: directory, tool_name: tool, tool_input: args }
    const reason = await ask(payload)
      .then((answer) => JSON.parse(answer).reason)
      .catch(() => null)
    if (reason) throw new Error(reason)
  },
})
