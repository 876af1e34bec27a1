"""Read and edit `settings.toml` in the data folder.

An invalid file stops heeded, so that no privacy rule is ever skipped.

The file has no format version, so a key may be added but never renamed or given a new meaning.
"""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from heeded.store.data_folder import SETTINGS_FILE
from heeded.util.atomic_writes import write_files
from heeded.util.bounded_reads import check_toml_key_depth, read_bytes
from heeded.util.errors import HeededError

LONGEST_RETENTION_DAYS = 36_500
SURFACE_NAME_RULE = "Use at most 200 characters, in parts that colons join, such as nightly:triage."

_LARGEST_BYTES = 2**20
_CADENCES = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "30d"}
_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WHOLE_PATH = re.compile(r"[/\\]|~(?:[/\\]|$)|[A-Za-z]:[/\\]")


class PrivacySettings(Struct, frozen=True, forbid_unknown_fields=True):
    excluded_projects: tuple[str, ...] = ()
    retention_days: Annotated[int, Meta(ge=1, le=LONGEST_RETENTION_DAYS)] | None = None

    def __post_init__(self) -> None:
        for folder in self.excluded_projects:
            if not _WHOLE_PATH.match(folder) or re.search(r"[*\0]", folder):
                raise ValueError(f"{folder!r} must be one folder's whole path, such as ~/work/client")


class AddonSettings(Struct, frozen=True, forbid_unknown_fields=True):
    tools: tuple[str, ...] = ()
    """The command-line tools whose uses become runs."""

    def __post_init__(self) -> None:
        for name in self.tools:
            if not re.fullmatch(r"\w[\w.+-]*", name):
                raise ValueError(f"{name!r} must be a program's name alone, such as rg")


def is_surface_name(name: str) -> bool:
    return len(name) <= 200 and name.isprintable() and all(part.strip() for part in name.split(":"))


class SurfaceSettings(Struct, frozen=True, forbid_unknown_fields=True):
    addons: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()
    none: Annotated[str, Meta(pattern=r"\S")] | None = None
    """The reason why it has no add-ons."""
    text: str = ""
    """The question that a scheduled `tick` asks for this surface."""

    def __post_init__(self) -> None:
        if self.addons and self.none:
            raise ValueError("a surface has either `addons` or `none`, not both")


class ObserverSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of an observer, which is an add-on that produces a report."""

    report: Annotated[str, Meta(pattern=r"^[^\x00]+$")]
    findings: str | None = None
    """The path to the findings in a JSON report, such as `runs.0.results`."""
    identity: Annotated[tuple[str, ...], Meta(min_length=1)]
    status: tuple[str, ...] = ()
    cadence: str

    def __post_init__(self) -> None:
        self.parse_cadence()

    def parse_cadence(self) -> int:
        """Return the cadence in seconds, or raise ValueError if it is invalid."""
        cadence = self.cadence.strip().lower()
        span = re.fullmatch(r"([1-9]\d{0,5}) ?([mhdw])", _CADENCES.get(cadence, cadence))
        if not span:
            raise ValueError(f"the cadence {self.cadence!r} must be {', '.join(_CADENCES)}, or such as 30m, 6h or 3d")
        return int(span[1]) * _UNIT_SECONDS[span[2]]


class HeededSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of `settings.toml`, with one field for each section."""

    privacy: PrivacySettings = PrivacySettings()
    addons: AddonSettings = AddonSettings()
    surfaces: dict[str, SurfaceSettings] = {}
    observers: dict[str, ObserverSettings] = {}

    def __post_init__(self) -> None:
        for name in self.surfaces:
            if name != name.strip() or not is_surface_name(name):
                raise ValueError(f"{name!r} cannot name a surface. {SURFACE_NAME_RULE.rstrip('.')}")


def get_settings_path(data: Path) -> Path:
    return data / SETTINGS_FILE


def read_settings(data: Path) -> HeededSettings:
    path = get_settings_path(data)
    return _parse_settings(_read_settings_text(path), path)


def list_declared_tools(data: Path) -> tuple[str, ...]:
    return tuple(sorted({name.lower(): name for name in read_settings(data).addons.tools}.values()))


def change_setting(data: Path, section: str, key: str, value: object) -> HeededSettings:
    """Set one key, or remove it if `value` is None. The rest of the file, including comments, is preserved.

    The caller holds the scan lock.
    """
    import tomlkit

    path = get_settings_path(data)
    text = _read_settings_text(path)
    _parse_settings(text, path)
    document = tomlkit.parse(text)
    table = document.setdefault(section, tomlkit.table())
    if value is None:
        table.pop(key, None)
    elif isinstance(value, list) and key in table:
        # Item by item, which keeps the comments beside those that stay.
        for item in [item for item in table[key] if item not in value]:
            table[key].remove(item)
        table[key].extend([item for item in value if item not in table[key]])
    else:
        table[key] = value
    text = tomlkit.dumps(document)
    settings = _parse_settings(text, path)
    write_files({path: text})
    return settings


def _read_settings_text(path: Path) -> str:
    if not os.path.lexists(path):
        return ""
    try:
        return read_bytes(path, _LARGEST_BYTES).decode("utf-8-sig")
    except OSError as error:
        raise _build_settings_error(path, error.strerror) from error
    except UnicodeError as error:
        raise _build_settings_error(path, "it is not saved as UTF-8") from error


@lru_cache(maxsize=4)
def _parse_settings(text: str, path: Path) -> HeededSettings:
    try:
        return msgspec.toml.decode(check_toml_key_depth(text), type=HeededSettings) if text else HeededSettings()
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        cause = str(error).replace("Object contains unknown field", "there is no setting").replace("`$.", "`")
        raise _build_settings_error(path, cause) from error


def _build_settings_error(path: Path, cause: object) -> HeededError:
    return HeededError(
        f"Cannot use {path}: {cause}. It may exclude projects, so nothing is read or stored. "
        "Correct the file, then run the command again."
    )
