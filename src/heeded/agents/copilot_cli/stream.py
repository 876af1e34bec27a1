"""Read the output of `copilot --output-format json`, which names its session only in its last line."""

import re
from contextlib import suppress

from heeded.agents.copilot_cli import transcript
from heeded.agents.copilot_cli.parsing import CopilotRow
from heeded.agents.copilot_cli.transcript import KNOWN_TYPES, ROW_DECODER, CopilotSessionReader, extract_message_text
from heeded.agents.jsonl import BAD_RECORD_ERRORS, decode, iter_lines, open_source, read_rows
from heeded.agents.readers import FileReader
from heeded.agents.reading import SourceReading
from heeded.util.digests import hash_text

_STREAM_MARKER = re.compile(
    rb'^(?:\xef\xbb\xbf)?\{\s*"type":\s*"(?:session\.(?:skills|mcp_servers)_loaded|assistant\.turn_start)",',
    re.MULTILINE,
)


def read_stream(path: str, reading: SourceReading) -> None:
    """Read a stream file, which may hold several runs one after another."""
    names = _list_session_ids(path)[::-1]
    sessions: dict[str, CopilotSessionReader] = {}

    def take(line: int, row: CopilotRow) -> None:
        if names[-1] not in sessions:
            sessions[names[-1]] = CopilotSessionReader(names[-1], reading)
        sessions[names[-1]].read_row(line, row)
        if row.type == "result":
            names.pop()

    try:
        read_rows(path, reading, ROW_DECODER, take, KNOWN_TYPES)
    finally:
        for session in sessions.values():
            session.close()


def _list_session_ids(path: str) -> list[str]:
    """List a session id for each `result` line, and one for whatever follows the last.

    A killed run has only its first prompt's id.
    """
    names, prompt = [], None
    with open_source(path) as file:
        for line in iter_lines(file):
            if b'"user.message"' in line or b'"result"' in line:
                with suppress(*BAD_RECORD_ERRORS):
                    row = decode(ROW_DECODER, line)
                    if row.type == "result":
                        names.append(row.session_id or prompt or hash_text(path))
                        prompt = None
                    elif row.type == "user.message":
                        prompt = prompt or row.id
    return [*names, prompt or hash_text(path)]


def is_stream(path: str, head: bytes) -> bool:
    return _STREAM_MARKER.search(head) is not None and not transcript.is_transcript(path, head)


READER = FileReader(read=read_stream, recognises=is_stream, quote=extract_message_text)
