"""Builds each rulebook once. A rulebook is found again by the digest of all that it was built from."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from heeded.addons.rulebook import Rulebook, get_model_rules_path, load_rulebook
from heeded.addons.skill_file import PARTIAL_READ_NOTE, is_truncated, read_addon_text
from heeded.addons.worktrees import is_local_path
from heeded.model.addon import AddonId
from heeded.rules import MAX_RULES_FILE_BYTES, get_rules_path
from heeded.rules.derivation import DERIVATION_VERSION
from heeded.rules.records import JUDGE_VERSION
from heeded.util.bounded_reads import read_text
from heeded.util.digests import hash_bytes
from heeded.util.errors import HeededError
from heeded.util.redaction import redact


class RulebookCache:
    """Loads rulebooks. `load_saved` returns one that an earlier command built, by its key."""

    def __init__(self, data_folder: Path, load_saved: Callable[[str], bytes | None] | None = None) -> None:
        self._data_folder, self._load_saved = data_folder, load_saved
        self._books: dict[str, Rulebook] = {}
        self.unsaved: dict[str, bytes] = {}
        """The rulebooks that were built here and may be stored, by key."""

    def load(
        self, addon: AddonId, text: str | None, file: str | None, rules_file: str | None, *, derives: bool = True
    ) -> Rulebook:
        written = read_text(Path(rules_file), MAX_RULES_FILE_BYTES) if rules_file else ""
        model_file, drafted = get_model_rules_path(self._data_folder, addon), ""
        if derives and os.path.isfile(model_file):
            with suppress(HeededError):
                drafted = read_text(model_file, MAX_RULES_FILE_BYTES)
        settings = f"{DERIVATION_VERSION} {JUDGE_VERSION} {addon.kind} {derives} {text is None}"
        key = hash_bytes("\0".join((settings, text or "", written, drafted)).encode(errors="replace"))
        if key not in self._books:
            book = self._decode_saved(key)
            if book is None:
                book = load_rulebook(text, addon.kind, rules_file=rules_file, model_file=model_file, derives=derives)
                book.key, book.rules_file = key, None
                book.holds_secret = any(redact(rules) != rules for rules in (written, drafted))
                if not book.holds_secret:
                    self.unsaved[key] = msgpack.encode(book)
            self._books[key] = book
        return replace(self._books[key], file=file, rules_file=rules_file)

    def _decode_saved(self, key: str) -> Rulebook | None:
        saved = self._load_saved(key) if self._load_saved else None
        try:
            return msgpack.decode(saved, type=Rulebook) if saved else None
        except DecodeError:
            return None


def is_local_file(path: str | None) -> bool:
    return bool(path and is_local_path(path) and os.path.isfile(path))


def read_rule_text(file: str) -> str | None:
    """Read the add-on's text that rules are derived from, or return None if it cannot be read."""
    try:
        text = read_addon_text(Path(file))
    except (OSError, HeededError):
        return None
    if text.startswith("\ufffd\ufffd") and "\0" in text:
        raise HeededError(f"{file} is UTF-16, so its lines cannot be read. Save it as UTF-8.")
    if is_truncated(text):
        raise HeededError(f"{file} is too long to judge. {PARTIAL_READ_NOTE} Shorten it.")
    return text


def find_rules_file(text_file: str | None) -> str | None:
    """Find the rules file beside an add-on's text or, if that is a link, beside its target."""
    if not (text_file and is_local_path(text_file)):
        return None
    texts = (text_file, os.path.realpath(text_file)) if os.path.islink(text_file) else (text_file,)
    return next(filter(os.path.exists, map(get_rules_path, texts)), None)
