"""Whole sources to damage: built ones, and the recordings of real agents."""

import gzip
import json
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

import zstandard
from agents import test_gemini_chats as gemini
from exchange import test_traces as traces
from support import Claude, Codex, Transcript, feeds, opencode
from support.copilot import Copilot
from support.qoder import Qoder
from support.recordings import recordings_folder

from fuzz.harness import command, empty_home
from fuzz.mutations import Binary, Rows, Text, encoded, json_text
from heeded.agents import get_agent

_TABLES = ("session", "message", "part")


def _recorded(agent: str, pattern: str) -> list[Path]:
    return sorted(recordings_folder().glob(f"{agent}/*/{pattern}"))


def _rows_in(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_bytes().split(b"\n") if line.endswith(b"}")]


def _conversation(session: Transcript) -> Any:
    session.offer("pdf", "csv", "zip").instructions("Run the tests.").use("pdf", exit_code=3)
    session.typed("csv", "a.csv").script("csv").mcp("stock", "count", "failed").provider_error()
    session.prompt().load("zip").shell(f"cd {session.folder('zip')} && cat notes.md", status="denied").interrupt()
    return session.use("png")


def _database(rows: Sequence[Any]) -> bytes:
    columns = "id, parent_id, directory, version, time_created, time_updated, session_id, message_id, data"
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("".join(f"CREATE TABLE {table} ({columns});" for table in _TABLES))
        for row in rows:
            row = row if isinstance(row, dict) else {"table": "part", "data": row}
            cells = [row.get(name) for name in columns.split(", ")]
            cells = [each if isinstance(each, str | int | float | None) else json_text(each) for each in cells]
            texts = ", ".join("CAST(? AS TEXT)" if isinstance(each, str) else "?" for each in cells)
            with suppress(sqlite3.Error, OverflowError):
                values = [encoded(each) if isinstance(each, str) else each for each in cells]
                db.execute(
                    f"INSERT INTO {row['table'] if row.get('table') in _TABLES else 'part'} VALUES ({texts})", values
                )
        return db.serialize()


def _database_rows(file: Path) -> Rows:
    with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as db:
        db.row_factory = sqlite3.Row
        rows = [dict(row, table=table) for table in _TABLES for row in db.execute(f"SELECT * FROM {table}")]
    rows = [row | {"data": json.loads(row.get("data", "null"))} for row in rows]
    return Rows(".local/share/opencode/opencode.db", "opencode", rows, _database)


def _opencode() -> Iterator[Rows | Binary]:
    with tempfile.TemporaryDirectory() as folder:
        with closing(opencode.Database(Path(folder) / "opencode.db")) as built:
            built.turn(built.session("a"), opencode.skill(), opencode.script(3))
            built.turn(built.session("b", parent="a"), opencode.skill("maps"))
            built.turn("a", opencode.skill("tables"), opencode.script(status="error", error="Aborted"))
            built.fork("a", "c")
        yield (sample := _database_rows(built.path))
        yield Binary(sample.name, sample.whole().data, "opencode")
    yield from map(_database_rows, _recorded("opencode", "home/.local/share/opencode/opencode.db"))


def _document(head: dict[str, Any], key: str) -> Any:
    """Indented at the top alone, as one document whose list holds the rows."""
    start = json.dumps(head | {key: 0}, indent=1).removesuffix("0\n}")
    return lambda rows: f"{start}[{', '.join(map(json_text, rows))}]\n}}".encode()


def _gemini() -> Iterator[Rows]:
    rows = [gemini.user(), gemini.skill(), gemini.script(output="Exit Code: 2"), gemini.reply(), gemini.user()]
    rows += [gemini.call("mcp_stock_count", {}, output="7"), gemini.reply()]
    rows = [row | {"id": f"m{number}"} for number, row in enumerate(rows)]
    yield Rows(f"{gemini.CHATS}/session-1.jsonl", "gemini-cli", [gemini.HEADER, *rows, {"$set": {"messages": rows}}])
    older = _document(gemini.HEADER, "messages")
    yield Rows(f"{gemini.CHATS}/session-1.json", "gemini-cli", rows, older, is_one_document=True)


@cache
def transcripts(agent: str) -> list[Rows | Binary]:
    if agent == "opencode":
        return list(_opencode())
    builders = {
        "claude-code": [Claude().hook("./start.sh").servers("stock", failed=("mail",))],
        "codex": [Codex(mode=mode) for mode in ("code", "direct", "old")],
        "copilot-cli": [Copilot()],
        "qoder": [Qoder()],
    }
    samples: list[Rows | Binary] = list(_gemini()) if agent == "gemini-cli" else []
    samples += [Rows(each.path, agent, each.rows) for each in map(_conversation, builders.get(agent, ()))]
    if agent == "codex":
        samples.append(Binary(f"{samples[0].name}.zst", zstandard.compress(samples[0].whole().data), agent))
    # Qoder's only recording holds no message.
    for home in _recorded(agent, "home") if agent != "qoder" else ():
        files = {str(file.relative_to(home)): file for file in sorted(home.rglob("*.jsonl"))}
        for name in filter(get_agent(agent).is_transcript, files):
            beside = [(other, file.read_bytes()) for other, file in files.items() if other != name]
            samples.append(Rows(name, agent, _rows_in(files[name]), beside=beside))
    return samples


def _recorded_lines(name: str) -> list[Rows]:
    return [Rows("given", file.parts[-3], rows) for file in _recorded("*", name) if (rows := _rows_in(file))]


@cache
def hook_payloads() -> list[Rows]:
    claude = [payload for _, payload in feeds.payloads(Claude().use("pdf", exit_code=3).use("csv"))]
    built = {"claude-code": claude, "qoder": claude, "copilot-cli": _conversation(Copilot()).payloads}
    return [Rows("given", agent, rows) for agent, rows in built.items()] + _recorded_lines("hooks.jsonl")


@cache
def streams() -> list[Rows]:
    rows = [
        {"type": "system", "subtype": "init", "session_id": "s", "cwd": "/home/kim", "tools": [], "skills": ["pdf"]}
    ]
    for row in Claude().use("pdf", exit_code=3).rows:
        rows.append({"type": row["type"], "message": row["message"], "session_id": "s", "parent_tool_use_id": None})
    return [Rows("given", "claude-code", rows), *_recorded_lines("stdout.jsonl")]


def _single_records(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for top, middle, inner in (("resourceLogs", "scopeLogs", "logRecords"), ("resourceSpans", "scopeSpans", "spans")):
        for group in request.get(top, ()):
            resource = group.get("resource", {}).get("attributes", ())
            named = {"attributes": [each for each in resource if each["key"].startswith("service.")]}
            for record in (record for scope in group[middle] for record in scope[inner]):
                yield {top: [{"resource": named, middle: [{inner: [record]}]}]}


@cache
def telemetry() -> list[Rows | Binary]:
    logs = feeds.request(list(feeds.records(Claude().use("pdf", exit_code=3).use("csv"))))
    samples: list[Rows | Binary] = [
        Rows("given", None, list(_single_records(each))) for each in (logs, traces.otlp(traces.FACTS))
    ]
    samples += [Binary("given", traces.SHAPES[name](traces.FACTS)) for name in ("otlp from a collector",)]
    samples += [
        Binary("given", file.read_bytes()) for file in _recorded("*", "otlp/*[se].pb") if "metrics" not in file.name
    ]
    for folder in _recorded("*", "otlp")[::2]:
        requests = (json.loads(file.read_bytes()) for file in sorted(folder.glob("*.json")))
        if rows := [record for request in requests for record in _single_records(request)]:
            samples.append(Rows("given", None, rows))
    return samples


def _trajectory() -> Rows:
    def step(tool: str, content: str, **given: str) -> dict[str, Any]:
        return {
            "source": "agent",
            "message": "",
            "timestamp": "2026-03-02T12:00:00Z",
            "tool_calls": [{"tool_call_id": tool, "function_name": tool, "arguments": given}],
            "observation": {"results": [{"source_call_id": tool, "content": content}]},
            "metrics": {"prompt_tokens": 100, "cached_tokens": 60, "completion_tokens": 7},
        }

    steps = [{"source": "user", "message": "Go."}, step("Skill", "Launched.", skill="csv")]
    steps += [step("bash", "Exit code 3", command=f"{traces.FOLDER}/run.sh"), {"source": "agent", "message": "Done."}]
    head = {"schema_version": "ATIF-v1.7", "session_id": "trial", "agent": {"name": "codex", "version": "1"}}
    return Rows("given", None, steps, _document(head, "steps"), is_one_document=True)


@cache
def other_products() -> list[Rows | Binary]:
    shapes = (traces.langsmith, traces.langfuse_blob, traces.weave, traces.datadog, traces.phoenix, traces.data_frame)
    samples = [Rows("given", None, list(map(shape, traces.FACTS))) for shape in shapes]
    page = _document({"id": traces.TRACE, "sessionId": "talk"}, "observations")
    paged = Rows("given", None, list(map(traces.langfuse, traces.FACTS)), page, is_one_document=True)
    return [*samples, paged, _trajectory(), Binary("given", gzip.compress(samples[0].whole().data, mtime=0))]


@cache
def exports() -> list[Rows | Text]:
    with empty_home() as home:
        _conversation(Claude().hook("./start.sh")).write(home)
        lines = [json.loads(line) for line in command("export", "bundle").splitlines()]
        whole = [json.loads(command("export", kind)) for kind in ("otlp", "atif")]
        table = command("export", "csv")
    return [*(Rows("given", None, rows) for rows in (lines, lines, whole[:1], whole[1:])), Text("given", table)]
