"""Judges which instruction files a request holds. Each stretch of the request's text is credited to one file only."""

from collections.abc import Sequence

from heeded.addons.skill_file import PARTIAL_READ_NOTE, is_truncated
from heeded.agents.request import FirstRequest, InstructionBlock, RequestReader
from heeded.model.probe_records import AddonDelivery
from heeded.probe.subjects import ProbeSubject, format_truncation, locate_truncation
from heeded.probe.text_matching import TextMatch, TextPiece, match_text, search_text, split_pieces, strip_invisible

_TRUNCATION_NOTICE_CHARS = 300
"""The room, at the end of a block, for the agent's own note that it truncated a file."""


def judge_instructions(
    reader: RequestReader, sent: FirstRequest, files: Sequence[ProbeSubject]
) -> dict[ProbeSubject, AddonDelivery]:
    pieces = {file: split_pieces(file.text) for file in files if strip_invisible(file.text)}
    blocks = reader.blocks(sent)
    traces = _match_labelled_blocks([block for block in blocks if block.path], pieces)
    for block in blocks:
        if not block.path:
            traces |= _match_unlabelled_block(
                strip_invisible(block.text), {f: pieces[f] for f in pieces if f not in traces}
            )
    pointers = reader.pointers(sent)
    judged = {
        file: _build_file_delivery(file, found, _count_delivered_chars(file, found)) for file, found in traces.items()
    }
    whole = strip_invisible("".join([*sent.system, *sent.user]))
    for file in files:
        if file in traces:
            continue
        same = [
            other
            for other in traces
            if other.real == file.real or strip_invisible(other.text) == strip_invisible(file.text)
        ]
        if file not in pieces:
            judged[file] = file.build_delivery("absent", "It is empty.", fix="Write in it, or remove it.", chars=0)
        elif twin := next((other for other in same if other.real == file.real), None):
            judged[file] = _build_file_delivery(file, traces[twin], 0, f"It is the same file as {twin.shown}.")
        elif same and file.expected and not any(block.path == same[0].path for block in blocks):
            judged[file] = _build_file_delivery(
                file, traces[same[0]], 0, f"Its text is that of {same[0].shown}, and came once."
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
    traces: dict[ProbeSubject, TextMatch] = {}
    for block in blocks:
        file = at_path.get(block.path or "")
        if file:
            found = match_text(file.text, pieces[file], strip_invisible(block.text))
            traces[file] = max(found, traces.get(file, found))
    return traces


def _match_unlabelled_block(sent: str, waiting: dict[ProbeSubject, list[TextPiece]]) -> dict[ProbeSubject, TextMatch]:
    """Match a block that holds several files in a row, of which only the last can be truncated."""
    traces: dict[ProbeSubject, TextMatch] = {}
    at = 0
    while waiting and at < len(sent):
        tried = {file: match_text(file.text, pieces, sent, at) for file, pieces in waiting.items()}
        fitting = [file for file, found in tried.items() if _is_plausible_match(file, found, sent)]
        if not fitting:
            break
        # A file that is whole and one that was cut at the same place fit equally.
        best = max(fitting, key=lambda file: (tried[file].found, file.expected, tried[file].whole))
        traces[best], at = tried[best], tried[best].end
        del waiting[best]
    # What remains begins with a file that is not among the subjects.
    rest = {file: search_text(file.text, sent[at:]) for file in waiting if file.expected and at < len(sent)}
    return traces | {file: found for file, found in rest.items() if found.whole}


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
