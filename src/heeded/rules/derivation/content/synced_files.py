"""Reads files that hold the same thing: one text, one version number, or one set of translated keys."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.change_triggers import Companion, build_tie
from heeded.rules.derivation.content.clauses import Phrase, mask_spans
from heeded.rules.derivation.content.scopes import find_paths, is_folder, to_path_pattern
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import is_hedged

_IN_SYNC = Phrase(
    r"\bin (?:sync|lockstep)\b|\bidentical\b|\bmust (?:all )?match\b|\b(?:update|bump|change|edit) (?:both|all)\b"
    r"|\btogether\b"
)
_LOCALE = re.compile(
    r"(?<![\w-])(?:en|zh|de|fr|es|ja|ko|ru|pt|it|nl)(?:[-_][A-Z][A-Za-z]{1,3})?(?=`|\.json|\.ts|\.ya?ml|/)"
)
_VERSION = r"""(?i)^\W*(?:\w*version\w*\W+)?v?\d+\.\d+\.\d+[\w.-]*["',; ]*$"""
_ORDER = Phrase(r"\b(?:keep|kept|must|should|always|update|add|bump|change|edit)\b")
_NO_DUTY = Phrase(r"symlink|\brun `|generat|sync with [^`]*$|^[^;—]*(?:\b(?:not|never|only|automatically)\b|n't)")
_ONLY_A_PART = Phrase(r"\b(?:if|when(?! (?:editing|changing) (?:either|one))|section|list|table|code)\b|: update")


def tie_synced_files(passage: Passage, text: str) -> Iterator[RuleDefinition]:
    is_synced = _IN_SYNC.search(text)
    if (
        not (is_synced or " both " in text)
        or is_hedged(text)
        or not _ORDER.search(text)
        or _NO_DUTY.search(mask_spans(text))
    ):
        return
    files, locales = _list_files(passage, text), list(dict.fromkeys(_LOCALE.findall(text)))
    is_version = is_synced and re.search(r"(?i)\bversions?\b", text)
    if len(locales) > 1:
        steps = {each: StepDefinition("write *", has=rf"(?:^|[/._]){each}[/.]", part="path") for each in locales}
    elif is_version:
        steps = {each: StepDefinition(f"write {to_path_pattern(each)}", _VERSION, part="removed") for each in files}
    elif is_synced and len(files) == 2 and files[0][-2:] == files[1][-2:] and not _ONLY_A_PART.search(text):
        # Files of different kinds share only a part, so one can change alone.
        steps = {each: StepDefinition(f"write {to_path_pattern(each)}") for each in files}
    else:
        return
    for name, step in steps.items() if 1 < len(steps) < 8 else ():
        others = [each for each in steps if each != name]
        companion = Companion(f"a change to {name}", [step if step.part == "path" else step.do], [name])
        occasion = f"{'A new version in' if is_version else 'A change to'} {' or '.join(others)}"
        yield build_tie(companion, [steps[each] for each in others], occasion)


def _list_files(passage: Passage, text: str) -> list[str]:
    files = find_paths(text)
    files += [path for each in passage.children if text.endswith(":") for path in find_paths(each.body)[:1]]
    if not files and " them " in text:
        files = [path for each in passage.preceding[-1:] for path in find_paths(each.text)]
    return [each for each in dict.fromkeys(files) if not is_folder(each)]
