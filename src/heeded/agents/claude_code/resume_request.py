"""Turn the request of a resumed copy into the request of its moment."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from heeded.agents.claude_code.resume_catalogs import name_server_tools
from heeded.agents.claude_code.resume_copy import ConversationCopy, RecordedRequest, list_blocks
from heeded.agents.claude_code.resume_opening import BorrowedTexts
from heeded.agents.claude_code.resume_rows import JsonObject
from heeded.agents.jsonl import BAD_RECORD_ERRORS, extract_text
from heeded.agents.resume import RestoredRequest, ResumeError, ResumeSpec
from heeded.agents.settings_files import as_dict, as_list
from heeded.shell.paths import guess_home

_CACHE_MARK = "cache_control"
_BILLING_HEADER = "x-anthropic-billing-header:"
_OWN_FIELDS = ("model", "metadata", "stream", "system", "tools", "messages")
_EMPTY = "\ue000\0"
"""Stands for a whole reminder that has lost its text, until it is taken out with its tags."""
_EMPTY_PART = rf"(?:<system-reminder>\n{_EMPTY}\n</system-reminder>|{_EMPTY})"
_EMPTY_PARTS = re.compile(rf"\A(?:{_EMPTY_PART}\n*)+|\n{{0,2}}{_EMPTY_PART}")


class RequestRestorer:
    def __init__(self, spec: ResumeSpec, copy: ConversationCopy, borrowed: BorrowedTexts, is_same_model: bool) -> None:
        self._spec, self._copy, self._borrowed, self._is_same_model = spec, copy, borrowed, is_same_model
        self._results = copy.list_results()

    def __call__(self, data: bytes) -> RestoredRequest | None:
        try:
            body = as_dict(json.loads(data))
        except BAD_RECORD_ERRORS:
            raise ResumeError("Claude Code sent a request that is not JSON") from None
        if not as_list(body.get("tools")):
            return None
        mark = next((block[_CACHE_MARK] for block in _iter_markable(body) if _CACHE_MARK in block), None)
        messages, filler = self._split([as_dict(message) for message in as_list(body.get("messages"))])
        edited = {word: slot.edited for word, slot in self._copy.slots.items()}
        for word, pattern in self._borrowed.items():
            edited[word] = found[1] if (found := pattern.search(filler)) else ""
        record, matched = self._copy.record, None
        body = self._restore_paths(body | {"messages": []})
        if record:
            self._apply_record(body, record, mark)
            matched = self._match_record(messages, record) if self._is_same_model else None
        listed = {as_dict(tool).get("name") for tool in body["tools"]}
        for tool in self._copy.list_server_tools():
            if tool["name"] not in listed:
                body["tools"].append({key: value for key, value in tool.items() if key != "defer_loading"})
        body["messages"] = messages = matched or messages
        self._check(messages)
        fingerprint = self._compute_fingerprint(body, edited)
        body["messages"] = [filled for message in messages if (filled := self._fill(message, edited))]
        if (edit := self._spec.edit) and edit.kind == "mcp" and edit.is_removed:
            _remove_tools(body, name_server_tools(edit.name))
        if mark:
            last = next(message for message in reversed(body["messages"]) if message.get("content"))
            last["content"] = _spell_out(last)["content"]
            last["content"][-1] = last["content"][-1] | {_CACHE_MARK: mark}
        differs = bool(record and self._is_same_model and not matched)
        return RestoredRequest(_encode(body), fingerprint, differs)

    def _split(self, messages: list[JsonObject]) -> tuple[list[JsonObject], str]:
        """Return the moment's messages without cache marks, and the text that the CLI added after them."""
        marks = (
            index for index, each in enumerate(messages) if extract_text(each.get("content")) == self._copy.end_mark
        )
        end = next(marks, None)
        if not end or not any(message.get("role") == "user" for message in messages[:end]):
            raise ResumeError("the request that Claude Code built does not end at the moment")
        for message in messages[:end]:
            for block in list_blocks(message):
                block.pop(_CACHE_MARK, None)
        return messages[:end], extract_text(messages[end + 1 :])

    def _restore_paths(self, body: JsonObject) -> JsonObject:
        """Replace the fresh folders, which today's system prompt may name, by the session's."""
        run, project = self._spec.run, self._copy.project
        paths: dict[str, str] = {}
        for fresh, recorded in ((run.workspace, project), (run.home, guess_home(project) or "~")):
            paths |= dict.fromkeys((str(fresh), os.path.realpath(fresh)), recorded)
        fresh_path = re.compile("|".join(map(re.escape, sorted(paths, key=len, reverse=True))))
        own_folder = re.compile(r"(?<=/\.claude/projects/)[\w-]+")

        def restore(text: str) -> str:
            if not fresh_path.search(text):
                return text
            text = own_folder.sub(re.sub(r"[^A-Za-z0-9]", "-", project), text)
            return fresh_path.sub(lambda found: paths[found[0]], text)

        return as_dict(_map_strings(body, restore))

    def _apply_record(self, body: JsonObject, record: RecordedRequest, mark: Any) -> None:
        """Take the system prompt, the tools and the settings from the record: they depend on the user's set-up."""
        shape = {key: [dict(as_dict(each)) for each in as_list(record.shape.get(key))] for key in ("system", "tools")}
        for key, blocks in shape.items():
            for index, block in enumerate(blocks):
                block |= {_CACHE_MARK: mark} if mark and [key, index] in record.cached else {}
        body["system"] = [block for block in as_list(body.get("system")) if _is_billing_header(block)] + shape["system"]
        can_defer = any(as_dict(tool).get("defer_loading") for tool in as_list(body.get("tools")))
        if self._is_same_model or can_defer or not any(tool.get("defer_loading") for tool in shape["tools"]):
            body["tools"] = shape["tools"]
        if self._is_same_model:
            for key in body.keys() - _OWN_FIELDS:
                del body[key]
            body |= {key: value for key, value in record.settings.items() if key not in (*_OWN_FIELDS, "betas")}

    def _match_record(self, messages: list[JsonObject], record: RecordedRequest) -> list[JsonObject] | None:
        """Return the messages that have the recorded digests, or None unless all are found and hold every slot.

        The record spells out the results and reminders that the session changed in memory, as by clearing them.
        """
        recorded = {word: slot.recorded for word, slot in self._copy.slots.items()}
        built = {_compute_digest(self._fill(message, recorded) or {}): message for message in messages}
        matched = [built.get(digest) or _read_blob(record, digest) for digest in record.digests]
        if not all(matched) or self._count_slots(matched) != self._count_slots(messages):
            return None
        return matched

    def _count_slots(self, messages: list[JsonObject]) -> Counter[str]:
        return Counter(found[0] for found in self._copy.slot_pattern.finditer(json.dumps(messages)))

    def _check(self, messages: list[JsonObject]) -> None:
        if self._count_slots(messages) != Counter(self._copy.slots.keys()):
            raise ResumeError("Claude Code did not carry the edit into its request")
        if not self._results <= {block.get("tool_use_id") for message in messages for block in list_blocks(message)}:
            raise ResumeError("Claude Code left a call's result out of its request")

    def _fill(self, message: JsonObject, texts: dict[str, str]) -> JsonObject | None:
        """Fill a message's slots. Return None if nothing is left of it."""
        slots, pattern = self._copy.slots, self._copy.slot_pattern

        def fill(text: str) -> str:
            filled, count = pattern.subn(lambda word: texts[word[0]] or _EMPTY * slots[word[0]].is_whole, text)
            if not count or _EMPTY not in filled:
                return filled
            filled = _EMPTY_PARTS.sub("", filled)
            return filled if filled.strip() else ""

        content = _map_strings(message.get("content"), fill)
        if isinstance(content, list):
            content = [block for block in content if as_dict(block).get("text") != ""]
        if content or message.keys() - {"role", "content"}:
            return message | {"content": content or []}
        return None

    def _compute_fingerprint(self, body: JsonObject, edited: dict[str, str]) -> str:
        """Digest the request while it has only slots for the edit."""
        system = [block for block in as_list(body.get("system")) if not _is_billing_header(block)]
        text = json.dumps([body | {"metadata": None, "system": system}, [edited[word] for word in self._borrowed]])
        return hashlib.sha256(self._copy.slot_pattern.sub(r"\1", text).encode()).hexdigest()


def _iter_markable(body: JsonObject) -> Iterator[JsonObject]:
    for message in reversed(as_list(body.get("messages"))):
        yield from list_blocks(message)


def _is_billing_header(block: Any) -> bool:
    return extract_text(block).startswith(_BILLING_HEADER)


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_map_strings(each, change) for each in value]
    if isinstance(value, dict):
        return {key: _map_strings(each, change) for key, each in value.items()}
    return change(value) if isinstance(value, str) else value


def _spell_out(message: JsonObject) -> JsonObject:
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _encode(value: Any, sort_keys: bool = False) -> bytes:
    """Encode JSON as JavaScript does."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.encode(errors="backslashreplace")


def _compute_digest(message: JsonObject) -> str:
    return hashlib.sha256(_encode(_spell_out(message), sort_keys=True)).hexdigest()


def _read_blob(record: RecordedRequest, digest: str) -> JsonObject:
    line = record.blobs.get(digest, b"{}")
    message = as_dict(json.loads(line.decode(errors="replace")).get("message"))
    kinds = [block.get("type") for block in list_blocks(message)]
    if _compute_digest(message) != digest or not (message.get("role") == "system" or "tool_result" in kinds):
        return {}
    # The CLI sends a system message as a list only while it bears the cache mark.
    return message | {"content": extract_text(message["content"])} if kinds == ["text"] else message


def _remove_tools(body: JsonObject, prefix: str) -> None:
    """Remove a server's tools, and what a search found of them: the API refuses a reference to a missing tool."""
    body["tools"] = [tool for tool in body["tools"] if not str(as_dict(tool).get("name")).startswith(prefix)]
    for message in body["messages"]:
        for block in list_blocks(message):
            found = list_blocks(block)
            kept = [part for part in found if not str(part.get("tool_name")).startswith(prefix)]
            if len(kept) < len(found):
                block["content"] = kept or "No matching deferred tools found"
