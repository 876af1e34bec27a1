"""Read the output of `qodercli -p -o stream-json`.

The format is Claude Code's, except for how it reports its version and failures.
"""

from contextlib import suppress

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.claude_code import stream
from heeded.agents.jsonl import BAD_RECORD_ERRORS, decode, iter_head_records, iter_lines, open_source
from heeded.agents.readers import FileReader
from heeded.agents.reading import SourceReading
from heeded.model.events import TurnEnd


class _QoderStreamRow(Struct):
    type: str
    session_id: str
    subtype: str | None = None
    qodercli_version: str | None = None
    is_error: bool | None = None


_ROW_DECODER = Decoder(_QoderStreamRow)


def read_stream(path: str, reading: SourceReading) -> None:
    stream.READER.read(path, reading)
    with open_source(path) as file:
        for number, line in enumerate(iter_lines(file), 1):
            with suppress(*BAD_RECORD_ERRORS):  # The first pass has already counted a bad line.
                row = decode(_ROW_DECODER, line)
                track = reading.get_track(row.session_id)
                track.agent_version = row.qodercli_version or track.agent_version
                # A turn that the provider refused still gives "completed" as its reason.
                if row.type == "result" and row.subtype == "success" and row.is_error:
                    track.events.append(TurnEnd(number, None, "provider_error"))


def is_stream(path: str, head: bytes) -> bool:
    return any(record.get("subtype") == "init" and "qodercli_version" in record for record in iter_head_records(head))


READER = FileReader(read=read_stream, recognises=is_stream, quote=stream.READER.quote)
