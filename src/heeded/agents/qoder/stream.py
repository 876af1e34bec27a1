"""The output of `qodercli -p -o stream-json`: Claude Code's stream, with its own marks of version and failure."""

from contextlib import suppress

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.claude_code import stream
from heeded.agents.jsonl import BAD_RECORD, decode, first_records, lines_of, open_source
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.evidence.events import TurnEnd


class _Line(Struct):
    type: str
    session_id: str
    subtype: str | None = None
    qodercli_version: str | None = None
    is_error: bool | None = None


_LINE = Decoder(_Line)


def read(path: str, reading: Reading) -> None:
    stream.READER.read(path, reading)
    with open_source(path) as file:
        for number, line in enumerate(lines_of(file), 1):
            with suppress(*BAD_RECORD):  # The first reading counted it.
                given = decode(_LINE, line)
                track = reading.track(given.session_id)
                track.agent_version = given.qodercli_version or track.agent_version
                # A turn that the provider refused still gives "completed" as its reason.
                if given.type == "result" and given.subtype == "success" and given.is_error:
                    track.events.append(TurnEnd(number, None, "provider_error"))


def recognises(path: str, head: bytes) -> bool:
    return any(record.get("subtype") == "init" and "qodercli_version" in record for record in first_records(head))


READER = FileReader(read=read, recognises=recognises, quote=stream.READER.quote)
