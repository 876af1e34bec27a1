"""A minimal agent. It sends the workspace's guidance and the prompt to its model, and runs what that answers."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
SHELL = {"type": "function", "function": {"name": "sh", "parameters": PARAMETERS}}


def main() -> None:
    files = sorted(file for pattern in ("AGENTS.md", "CLAUDE.md", "*/SKILL.md") for file in Path().glob(pattern))
    system = "\n".join(["Do the job.", *(file.read_text("utf-8", "replace") for file in files)])
    messages = [{"role": "system", "content": system}, {"role": "user", "content": sys.stdin.read()}]
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    while True:
        body = json.dumps({"model": os.environ["HEEDED_MODEL"], "messages": messages, "tools": [SHELL]})
        try:
            with urlopen(Request(url, body.encode(), headers)) as answer:
                message = json.load(answer)["choices"][0]["message"]
        except HTTPError as error:
            sys.exit(f"The model answered {error.code}.")
        messages.append(message)
        if not message.get("tool_calls"):
            print(message.get("content") or "")
            return
        for call in message["tool_calls"]:
            command = json.loads(call["function"]["arguments"])["command"]
            done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": done.stdout})


if __name__ == "__main__":
    main()
