"""Reading a session's `events.jsonl`."""

import re
from contextlib import closing
from pathlib import PurePath

from heeded.agents.copilot_cli.session import KNOWN_TYPES, ROW, Session, quote
from heeded.agents.jsonl import read_rows
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading

_MARK = re.compile(
    rb'^(?:\xef\xbb\xbf)?\{\s*"type":\s*"session\.(?:start|resume|usage_record|shutdown)",\s*"data"', re.MULTILINE
)


def read(path: str, reading: Reading) -> None:
    file = PurePath(path)
    with closing(Session(file.parent.name if file.name == "events.jsonl" else file.stem, reading)) as session:
        read_rows(path, reading, ROW, session.row, KNOWN_TYPES)


def recognises(path: str, head: bytes) -> bool:
    return _MARK.search(head) is not None


READER = FileReader(read=read, recognises=recognises, quote=quote)
