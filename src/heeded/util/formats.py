"""The version of each stored format, and the check that refuses a newer one.

Raise a version when an older heeded would misread what is written. The store's version is its number of migrations.
"""

from typing import Any

import msgspec

from heeded.util.errors import HeededError

STUDY_FORMAT = 1
TRIGGER_FORMAT = 1
BUNDLE_FORMAT = 1
BASELINE_FORMAT = 1
SNAPSHOT_FORMAT = 1
MOMENTS_FORMAT = 1


class NewerFormatError(HeededError):
    """A later release wrote the data, and this one might misread it."""


class _Header(msgspec.Struct):
    format: Any = 1


def check_format(subject: object, found: object, supported: int, next_step: str = "then try again") -> None:
    """Refuse a version above `supported`. A value that is no number is left for the format's own reader to reject."""
    if isinstance(found, int) and found > supported:
        raise NewerFormatError(
            f"{subject} has format {found}, from a newer heeded; this one reads up to {supported}. "
            f"It was left untouched. Upgrade heeded, {next_step}."
        )


def read_format(document: bytes | str) -> object:
    """Read the `format` of a JSON object alone, since a newer version may change all else. Without one it is 1."""
    try:
        found = msgspec.json.decode(document, type=_Header).format
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    # A snapshot spells its version as "heeded-snapshot-1".
    number = found.rpartition("-")[2] if isinstance(found, str) else ""
    return int(number) if number.isdecimal() and len(number) < 10 else found
