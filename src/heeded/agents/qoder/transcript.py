"""Read a Qoder transcript. The format is Claude Code's, with a few extra record types."""

import re

from heeded.agents.claude_code import transcript
from heeded.agents.readers import FileReader
from heeded.agents.reading import SourceReading
from heeded.model.events import SessionEvent, Usage

_QODER_TYPES = ("active-leaf", "workspace-directories")
_QODER_RECORD = re.compile(rb'(?<!\\)"type":\s*"(?:%s)"' % "|".join(_QODER_TYPES).encode())
_QODER_FOLDER = re.compile(r"[/\\]\.qoder(?:work)?[/\\]projects[/\\]")
_MESSAGE = re.compile(rb'"type":\s*"(?:user|assistant)"')


def read_transcript(path: str, reading: SourceReading) -> None:
    try:
        transcript.READER.read(path, reading)
    finally:
        for name in _QODER_TYPES:
            reading.unknown_records.pop(name, None)
        for track in reading.tracks.values():
            track.events = [event for event in track.events if not _is_empty_usage(event)]


def _is_empty_usage(event: SessionEvent) -> bool:
    """Return whether an event is a usage of all zeros, which Qoder may write for tokens that it did not count."""
    return isinstance(event, Usage) and not (event.input or event.cache_read or event.cache_write or event.output)


def is_transcript(path: str, head: bytes) -> bool:
    return bool(_QODER_RECORD.search(head) or (_QODER_FOLDER.search(path) and _MESSAGE.search(head)))


READER = FileReader(read=read_transcript, recognises=is_transcript, quote=transcript.READER.quote)
