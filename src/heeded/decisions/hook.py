"""The hook that shows an agent the decision records of the files that a tool call names.

A copy runs beside `records.sqlite` where heeded is not installed, so it needs only Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import os
import re
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DATABASE, LOG, UPKEEP, REFRESHING = "records.sqlite", "fired.jsonl", "upkeep.json", "refreshing"

_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path", "paths", "include")
_SCRIPT_KEYS = ("command", "cmd", "input", "patch", "patchText")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\r?$", re.MULTILINE)
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\s"'\\;&|<>()`])+""")
_QUOTING = re.compile(r"""\\(.)|["']""")
_PIECE = re.compile(r"[\w./@+-]+")
_MAX_SCRIPT_CHARS, _MAX_PATHS, _MAX_PATH_CHARS = 20_000, 5_000, 1024
_MAX_PAYLOAD_BYTES = 64 * 2**20
_MAX_NAMED, _NAME_CHARS = 3, 60
_RETRY_SECONDS = 60


def iter_named_paths(arguments: Any, cwd: str) -> Iterator[str]:
    """Yield the absolute paths that a tool call's arguments may refer to."""
    if isinstance(arguments, str):
        arguments = json.loads(arguments) if arguments.startswith("{") else {"input": arguments}
    cwd = os.path.join(cwd, arguments.get("workdir") or arguments.get("dir_path") or "")
    for key in _PATH_KEYS:
        yield from (os.path.join(cwd, path) for path in _list_strings(arguments.get(key)))
    for script in (text for key in _SCRIPT_KEYS for text in _list_strings(arguments.get(key))):
        yield from (os.path.join(cwd, path) for path in _PATCHED.findall(script))
        yield from _iter_command_paths(script.partition("*** Begin Patch")[0][:_MAX_SCRIPT_CHARS], cwd)


def _list_strings(value: Any) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def _iter_command_paths(command: str, cwd: str) -> Iterator[str]:
    before = ""
    for written in _WORD.findall(command):
        word = _QUOTING.sub(lambda match: match[1] or "", written)
        if before == "cd":
            cwd = os.path.join(cwd, word)
        elif "*" in word and word == written and word.count("*") <= 2:
            import glob

            yield from sorted(glob.glob(os.path.join(glob.escape(cwd), word)))
        else:  # A quoted word may be a script of its own, such as that of `bash -c` or `python -c`.
            yield from (os.path.join(cwd, piece) for piece in (word, *_PIECE.findall(word)))
        before = word


def _make_relative(path: str, top: str | None) -> str | None:
    """Make a path relative to `top`, or without one to the nearest repository. Return None if it lies outside."""
    if len(path) > _MAX_PATH_CHARS or not path.isprintable():
        return None
    path = os.path.realpath(path)
    if top is None:
        top = os.path.dirname(path)
        while top != "/" and not os.path.exists(top + "/.git"):
            top = os.path.dirname(top)
    return path[len(top) + 1 :] if path.startswith(top + "/") else None


def _fit_records(room: int, heading: str, records: list[tuple[str, str]]) -> tuple[str, list[str], list[str]]:
    """Fit whole records into `room` characters. Return the text, the ids in it, and the ids that were cut."""
    whole = len(heading) + sum(len(text) + 1 for _, text in records) <= room
    longest = sorted((name for name, _ in records), key=len, reverse=True)
    left = room - len(heading) - (0 if whole else len(_format_cut_notice(longest)) + 1)
    lines, shown, cut = [heading], [], []
    for name, text in records:
        if len(text) < left:
            left -= len(text) + 1
            lines.append(text)
            shown.append(name)
        else:
            cut.append(name)
    return "\n".join([*lines, _format_cut_notice(cut)] if cut else lines), shown, cut


def _format_cut_notice(ids: list[str]) -> str:
    return f"The token budget cut {len(ids)} record{'s' * (len(ids) != 1)}: {_format_names(ids)}."


def _format_names(names: list[str]) -> str:
    listed = ", ".join("".join(filter(str.isprintable, name[-_NAME_CHARS:])) for name in names[:_MAX_NAMED])
    return listed + (f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else "")


def look_up(folder: str, paths: Iterable[str], is_behind: bool = False) -> dict[str, Any]:
    """Look up the records of some paths. A relative path starts at the repository's top.

    `text` is empty if no path has a record.
    """
    location = os.path.abspath(os.path.join(folder, DATABASE))
    database = sqlite3.connect("file:" + re.sub(r"[%?#]", _percent_encode, location) + "?immutable=1&mode=ro", uri=True)
    try:
        settings = json.loads(database.execute("SELECT value FROM settings").fetchone()[0])
        top, day = settings["top"] and os.path.realpath(settings["top"]), settings["day"] or time.strftime("%Y-%m-%d")
        named = list(dict.fromkeys(paths))
        wanted = named[:_MAX_PATHS]
        names = [_make_relative(path, top) if os.path.isabs(path) else path for path in wanted]
        query = "SELECT rank, id, text FROM paths JOIN records USING (rank) WHERE path = ? AND last_day >= ?"
        found = {name: database.execute(query, (name, day)).fetchall() for name in dict.fromkeys(names) if name}
    finally:
        database.close()
    files = [name for name, rows in found.items() if rows]
    records = [row[1:] for row in sorted({row for rows in found.values() for row in rows})]
    caveats = " (from a partial history)" * settings["partial"] + " (possibly out of date)" * is_behind
    caveats += f" (of the first {_MAX_PATHS:,} paths)" * (len(named) > _MAX_PATHS)
    heading = f"Decision records for {_format_names(files)}{caveats}:"
    text, shown, cut = _fit_records(settings["chars"], heading, records) if records else ("", [], [])
    return {"paths": files, "delivered": shown, "cut": cut, "text": text}


def _percent_encode(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02x}"


def read_stamp(path: str) -> list[int] | None:
    """Return a file's modification time, inode and size, or None if it cannot be read."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_mtime_ns, status.st_ino, status.st_size]


def _refresh_if_stale(folder: str) -> bool:
    """Return whether the repository changed since its records were read. If so, refresh them in the background."""
    file = os.path.join(folder, UPKEEP)
    if not os.path.exists(file):
        return False
    with open(file, "rb") as opened:
        upkeep = json.load(opened)
    if all(read_stamp(path) == known for path, known in upkeep["stamps"].items()):
        return False
    import contextlib
    import subprocess

    marker = os.path.join(folder, REFRESHING)
    began = read_stamp(marker)
    if not began or abs(time.time() - began[0] / 1e9) > _RETRY_SECONDS:
        with contextlib.suppress(OSError), open(marker, "wb"):
            quiet = subprocess.DEVNULL
            subprocess.Popen(
                upkeep["argv"], cwd=folder, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
            )
    return True


def _answer_tool_call(folder: str, event: str) -> None:
    payload = json.loads(sys.stdin.buffer.read(_MAX_PAYLOAD_BYTES))
    arguments = payload.get("tool_input") or payload.get("toolArgs") or {}
    found = look_up(folder, iter_named_paths(arguments, payload.get("cwd") or os.getcwd()), _refresh_if_stale(folder))
    text = found["text"]
    if text:
        answer = {"additionalContext": text}
        print(json.dumps({"hookSpecificOutput": {"hookEventName": event, **answer}} if event else answer), flush=True)
    log = os.path.join(folder, LOG)
    if os.path.exists(log):
        with open(log, "ab", buffering=0) as file:
            file.write(json.dumps(found).encode() + b"\n")


if __name__ == "__main__":
    try:
        _answer_tool_call(os.path.dirname(os.path.abspath(__file__)), "".join(sys.argv[1:]))
    finally:
        os._exit(0)  # Whatever went wrong, the agent's call goes ahead, and no error reaches it.
