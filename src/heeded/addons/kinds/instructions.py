"""Instruction files, such as AGENTS.md, and the files that they import with `@path`.

In a request, each stretch of text is credited to one file only.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from heeded.addons.discovery import AddonFileCache, AgentScan, DiscoveredAddon, add_move
from heeded.addons.imports import check_import_count, find_import_mentions, resolve_import
from heeded.addons.instruction_checks import check_imports, check_path_patterns, locate_misspelt_files
from heeded.addons.kinds.handler import KindHandler
from heeded.addons.recognition import (
    CapturedRun,
    ProbeSubject,
    TextMatch,
    TextPiece,
    format_truncation,
    locate_truncation,
    match_text,
    search_text,
    split_pieces,
    strip_invisible,
)
from heeded.addons.skill_file import PARTIAL_READ_NOTE, is_truncated
from heeded.addons.worktrees import CheckoutFinder
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, AgentLayout, get_layout
from heeded.agents.request import FirstRequest, InstructionBlock, RequestReader
from heeded.agents.settings_files import as_strings
from heeded.model.addon import Addon, AddonId, DeliveryRule
from heeded.model.results import AddonDelivery
from heeded.util.digests import compute_version
from heeded.util.text import to_storable_text

if TYPE_CHECKING:
    from heeded.addons.installation import InstallTarget


_EVERY_FILE = ("**", "**/*", "*")
_WORKTREE = re.compile(r"/\.claude/worktrees/[^/]+(?=/)")
_BELOW_AGENT_FOLDER = re.compile(r"/\.(?:claude|codex|config/opencode|copilot|gemini|github|opencode|qoder)/.*")
_TRUNCATION_NOTICE_CHARS = 300
"""The room, at the end of a block, for the agent's own note that it truncated a file."""


class InstructionsKind(KindHandler):
    noun = "instruction file"
    is_studied = True
    shown_by = "activity"
    rule_unit = "turn"
    has_own_file = True
    is_probed = True

    def discover(self, scan: AgentScan) -> Iterator[DiscoveredAddon]:
        if scan.layout:
            found = list(_discover_files(scan.layout, scan.environment, scan.subfolders, scan.files))
            yield from _explain_links(found, scan.files)

    def find_faults(self, scan: AgentScan, found: DiscoveredAddon) -> Iterable[DeliveryRule]:
        return check_path_patterns(scan, found, _get_path_patterns(found.addon.path, found.fields))

    def explain_unread(self, agent: Agent, addon: Addon) -> DeliveryRule:
        layout = get_layout(agent)
        if not layout:
            return super().explain_unread(agent, addon)
        rule = layout.unread_instructions
        return DeliveryRule(rule.reason.format(name=addon.name), rule.fix.format(name=addon.name))

    def install(self, source: Path, target: "InstallTarget") -> list[Path]:
        return [target.copy(source, source.name)]

    def judge(self, subjects: Sequence[ProbeSubject], run: CapturedRun) -> dict[ProbeSubject, AddonDelivery]:
        return _judge_files(run.reader, run.first, subjects)


def identify_instruction_file(path: str, checkouts: CheckoutFinder | None = None) -> AddonId:
    """Return the identity of the file at a path, which may come from another machine's history.

    The copy in a worktree is the project's own file. A bare name has no place.
    """
    name = path.replace("\\", "/").rpartition("/")[2]
    place = None if name == path else _WORKTREE.sub("", (checkouts or CheckoutFinder()).to_main(path))
    return AddonId("instructions", name, place)


def list_files_read_at_start(agent: Agent, environment: UserEnvironment) -> list[tuple[str, ...]]:
    """List the files that an agent loads as a session starts, each followed by the chain of files that import it."""
    layout = get_layout(agent)
    chains: dict[str, tuple[str, ...]] = {}
    for found in _discover_files(layout, environment, [], AddonFileCache()) if layout else ():
        path, importer = found.addon.path, found.addon.imported_by
        is_sent = not found.on_demand and (not found.rule or found.rule.delivery != "absent")
        if is_sent and (not importer or importer in chains):
            chains.setdefault(path, (path, *chains.get(importer or "", ())))
    return list(chains.values())


def get_governed_folder(place: str) -> str:
    """Return the folder to which an instruction file applies: its own, or the one that holds the agent's folder."""
    path = place.replace("\\", "/")
    above, count = _BELOW_AGENT_FOLDER.subn("", path)
    return above if count else path.rpartition("/")[0]


def find_nearest_file(place: str) -> str | None:
    """Find the file with this name in the same folder of this machine, or in a folder above it in the repository."""
    path = Path(place)
    if not path.is_absolute() or place.startswith("//") or not os.path.isdir(path.parent):
        return None
    folders = UserEnvironment(path.parent, path.parent).list_repository_folders()
    return next((str(folder / path.name) for folder in folders if os.path.isfile(folder / path.name)), None)


def _get_path_patterns(path: str, fields: Mapping[str, Any]) -> list[str]:
    """Return the patterns of the files to which an instruction file is limited."""
    return as_strings(fields.get("paths") if "/rules/" in path else fields.get("applyTo"))


def _discover_files(
    layout: AgentLayout, environment: UserEnvironment, below: list[tuple[Path, set[str]]], documents: AddonFileCache
) -> Iterator[DiscoveredAddon]:
    """Yield the instruction files that an agent would find, with the files that they import."""
    names = layout.nested_instructions(environment)
    nested = [AddonLocation(folder / name, "project") for folder, present in below for name in names if name in present]
    imported: set[str] = set()

    def discover(
        location: AddonLocation, on_demand: bool, importer: Path | None, depth: int
    ) -> Iterator[DiscoveredAddon]:
        if not os.path.isfile(location.path):
            return
        document = documents[location.path]
        fields = document.header.fields
        applies_to = _get_path_patterns(str(location.path), fields)
        on_demand = on_demand or (bool(applies_to) and not any(each in _EVERY_FILE for each in applies_to))
        addon = Addon(
            kind="instructions",
            name=to_storable_text(location.path.name),
            path=to_storable_text(location.path),
            place=identify_instruction_file(to_storable_text(location.path)).place,
            scope=location.scope,
            plugin=location.plugin,
            description=to_storable_text(document.header.get_text("description")),
            text=document.text,
            version=None if document.text is None else compute_version(document.text),
            modified=document.modified,
            imported_by=to_storable_text(importer) if importer else None,
            fault=document.fault,
        )
        has_imports = (
            layout.import_depth and not location.rule and not any(map(location.path.match, layout.no_imports_in))
        )
        text = document.text if has_imports and document.text and "\0" not in document.text else ""
        mentions = list(find_import_mentions(text, layout.import_syntax))
        imports = [(mention, resolve_import(mention.name, location.path, environment.home)) for mention in mentions]
        is_last = depth == layout.import_depth
        faults = list(check_imports(location.path, text, imports, environment, hops=depth if is_last else None))
        followed = []
        for mention, path in (each for each in imports if not is_last and os.path.isfile(each[1])):
            refusal = layout.import_syntax.refuse(environment, mention.name, location.path, path)
            if refusal:
                faults.append(replace(refusal, delivery="full", line=text.count("\n", 0, mention.start) + 1))
            else:
                followed.append(path)
        rule = add_move(location)
        yield DiscoveredAddon(
            addon=addon, identity=(location.path,), fields=fields, on_demand=on_demand, rule=rule, faults=faults
        )
        for path in followed:
            real = os.path.realpath(path)
            if real not in imported:
                imported.add(real)
                yield from discover(
                    AddonLocation(path, location.scope, plugin=location.plugin), on_demand, location.path, depth + 1
                )

    read = layout.instructions(environment)
    for locations, on_demand in (
        (read, False),
        (nested, True),
        (locate_misspelt_files(layout, environment, read), False),
    ):
        for location in locations:
            if location.rule and location.rule.code and os.path.realpath(location.path) in imported:
                continue
            for count, found in enumerate(discover(location, on_demand, None, 0)):
                check_import_count(location.path, count)
                yield found


def _explain_links(found: list[DiscoveredAddon], files: AddonFileCache) -> Iterator[DiscoveredAddon]:
    """Replace the rule of a skipped file that the agent reads by another name.

    Its usual fix would have the user import a file into itself, or remove the only copy.
    """
    read = {files[Path(each.addon.path)].real_path: each.addon.path for each in found if not each.rule}
    for each in found:
        other = read.get(files[Path(each.addon.path)].real_path)
        if other and other != each.addon.path and each.rule and not each.rule.until_trusted:
            reason = f"its text arrives as {other}, which is the same file"
            each.rule = DeliveryRule(reason, "nothing needs to change", intended=True)
        yield each


def _judge_files(
    reader: RequestReader, sent: FirstRequest, files: Sequence[ProbeSubject]
) -> dict[ProbeSubject, AddonDelivery]:
    pieces = {file: split_pieces(file.text) for file in files if strip_invisible(file.text)}
    blocks = reader.blocks(sent)
    matches = _match_labelled_blocks([block for block in blocks if block.path], pieces)
    for block in blocks:
        if not block.path:
            matches |= _match_unlabelled_block(
                strip_invisible(block.text), {f: pieces[f] for f in pieces if f not in matches}
            )
    pointers = reader.pointers(sent)
    judged = {
        file: _build_file_delivery(file, found, _count_delivered_chars(file, found)) for file, found in matches.items()
    }
    whole = strip_invisible("".join([*sent.system, *sent.user]))
    for file in files:
        if file in matches:
            continue
        same = [
            other
            for other in matches
            if other.real == file.real or strip_invisible(other.text) == strip_invisible(file.text)
        ]
        if file not in pieces:
            judged[file] = file.build_delivery("absent", "It is empty.", fix="Write in it, or remove it.", chars=0)
        elif twin := next((other for other in same if other.real == file.real), None):
            judged[file] = _build_file_delivery(file, matches[twin], 0, f"It is the same file as {twin.shown}.")
        elif same and file.expected and not any(block.path == same[0].path for block in blocks):
            judged[file] = _build_file_delivery(
                file, matches[same[0]], 0, f"Its text is that of {same[0].shown}, and came once."
            )
        elif chars := pointers.get(file.shown) or pointers.get(file.path):
            seen = "The request names it, and leaves it to the model to read."
            judged[file] = file.build_explained_delivery("name_only", seen, chars=chars)
        elif not blocks and file.expected and search_text(file.text, whole).whole:
            judged[file] = file.build_delivery(
                "unknown", "Its text is in the request, in a form that heeded does not read."
            )
        else:
            judged[file] = file.build_explained_delivery("absent", "The request does not hold it.")
            judged[file].reason += f" The same text came from {same[0].shown}." if same else ""
    return judged


def _match_labelled_blocks(
    blocks: Sequence[InstructionBlock], pieces: dict[ProbeSubject, list[TextPiece]]
) -> dict[ProbeSubject, TextMatch]:
    at_path = {file.real: file for file in pieces} | {file.path: file for file in pieces}
    matches: dict[ProbeSubject, TextMatch] = {}
    for block in blocks:
        file = at_path.get(block.path or "")
        if file:
            found = match_text(file.text, pieces[file], strip_invisible(block.text))
            matches[file] = max(found, matches.get(file, found))
    return matches


def _match_unlabelled_block(sent: str, waiting: dict[ProbeSubject, list[TextPiece]]) -> dict[ProbeSubject, TextMatch]:
    """Match a block that holds several files in a row, of which only the last can be truncated."""
    matches: dict[ProbeSubject, TextMatch] = {}
    at = 0
    while waiting and at < len(sent):
        tried = {file: match_text(file.text, pieces, sent, at) for file, pieces in waiting.items()}
        fitting = [file for file, found in tried.items() if _is_plausible_match(file, found, sent)]
        if not fitting:
            break
        # A file that is whole and one that was cut at the same place fit equally.
        best = max(fitting, key=lambda file: (tried[file].found, file.expected, tried[file].whole))
        matches[best], at = tried[best], tried[best].end
        del waiting[best]
    # What remains begins with a file that is not among the subjects.
    rest = {file: search_text(file.text, sent[at:]) for file in waiting if file.expected and at < len(sent)}
    return matches | {file: found for file, found in rest.items() if found.whole}


def _is_plausible_match(file: ProbeSubject, found: TextMatch, sent: str) -> bool:
    left = sent[found.end :].strip("\ufffd")
    was_cut = not left or (
        len(left) < _TRUNCATION_NOTICE_CHARS and found.found > _TRUNCATION_NOTICE_CHARS and "truncat" in left.lower()
    )
    return found.found > 0 and (found.whole or (was_cut and (file.expected or found.found > _TRUNCATION_NOTICE_CHARS)))


def _count_delivered_chars(file: ProbeSubject, found: TextMatch) -> int:
    """Estimate how many of a file's characters were delivered, leaving out what the agent stripped."""
    due = len(strip_invisible(file.text[: found.cut]))
    return round(found.cut * min(1, found.found / due)) if due else 0


def _build_file_delivery(file: ProbeSubject, found: TextMatch, chars: int, note: str = "") -> AddonDelivery:
    if found.whole and is_truncated(file.text):
        return file.build_delivery("unknown", f"{PARTIAL_READ_NOTE} Those arrived.")
    if found.whole:
        return file.build_delivery("full", note, chars=chars)
    if not found.found:
        return file.build_delivery("unknown", "The request names it, with other text than heeded read.")
    cut = locate_truncation(file.text, found.cut)
    return file.build_explained_delivery(
        "truncated", f"{note} It was cut {format_truncation(cut)}.".strip(), "Shorten it.", chars=chars, cut=cut
    )
