"""Runs a command beside a scripted model, and saves the requests. Arguments: PORT REPLY FILE COMMAND..."""

import json
import subprocess
import sys
from pathlib import Path

from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.sandbox.scripted_model import ScriptedModelServer

port, reply, file, *command = sys.argv[1:]
sent = []
with ScriptedModelServer(ModelScript(steps=(ScriptStep(say=reply),)), None, int(port), sent.append):
    status = subprocess.run(command, check=False).returncode
requests = [{"body": each.body.decode(), "tools": len(each.request.tools)} for each in sent if each.request]
Path(file).write_text(json.dumps(requests))
sys.exit(status)
