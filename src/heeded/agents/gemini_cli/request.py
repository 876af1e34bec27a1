"""Reading what Gemini CLI sends to its model."""

import posixpath
import re

from heeded.agents.request import Block, RequestReader, Sent, tagged_skills

_MARK = re.compile(
    r"^--- Context from: (?P<file>.+) ---\n"
    # An unclosed mark is given up at the next one, so a line of them is read once.
    r"|<!-- Imported from: (?P<inner>(?:(?!<!--).)+?) -->\n|<!-- End of import from: (?:(?!<!--).)+? -->",
    re.MULTILINE,
)


def _blocks(sent: Sent) -> list[Block]:
    """An import is expanded in place, and named relative to the file that imports it."""
    blocks: list[Block] = []
    for text in (*sent.system, *sent.user):
        within: list[str] = []
        for mark in _MARK.finditer(text):
            if mark["file"]:
                within = [mark["file"]]
            elif mark["inner"] and within:
                within.append(posixpath.normpath(posixpath.join(posixpath.dirname(within[-1]), mark["inner"])))
            else:
                within = within[:-1] or within
                continue
            blocks.append(Block(text[mark.end() :], within[-1]))
    return blocks


READER = RequestReader(
    skills=lambda sent, known: tagged_skills(sent.system),
    blocks=_blocks,
    tool_prefix=lambda server: re.sub(r"[^\w.:-]", "_", f"mcp_{server}_"),
    hook_events={
        "sessionstart": "always",
        "beforeagent": "always",
        "afteragent": "always",
        "beforemodel": "always",
        "aftermodel": "always",
        "beforetool": "tool",
        "aftertool": "tool",
    },
    shell_tools=("run_shell_command",),
    hooks_follow="PATH",  # It removes BASH_ENV.
)
