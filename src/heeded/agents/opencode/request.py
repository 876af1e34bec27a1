"""Reading what OpenCode sends to its model."""

import re

from heeded.agents.listings import server_name
from heeded.agents.request import RequestReader, headed_blocks, tagged_skills

_FILE = re.compile(r"^Instructions from: (/.+)\n", re.MULTILINE)
_CATALOG = "Use the skill tool to load a skill"

READER = RequestReader(
    # The catalog comes after the instruction files, which may quote one.
    skills=lambda sent, known: tagged_skills([text.rpartition(_CATALOG)[2] for text in sent.system]),
    blocks=lambda sent: headed_blocks(sent.system, _FILE),
    tool_prefix=lambda server: f"{server_name(server)}_",
    built_in_tools=("apply_patch", "plan_enter", "plan_exit"),
)
