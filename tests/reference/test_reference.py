"""The generated pages are current and complete."""

import tomllib
from typing import Literal

import pytest
from msgspec import Struct
from msgspec.inspect import type_info
from reference.__main__ import FOLDER, PAGES
from reference.study_toml import EXAMPLE, iter_tables, list_tables
from support.studies import make_study


class Shelf(Struct):
    width: float
    """In metres,
    from wall to wall."""


class GlassShelf(Shelf):
    lit: bool = False


class Shop(Struct):
    size: Literal["small", "large"] | None = None
    tags: tuple[str, ...] = ("new",)
    shelves: dict[str, GlassShelf] = {}
    """One for each wall."""


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    assert (FOLDER / name).read_text(encoding="utf-8") == PAGES[name](), f"{name} is stale. Run: make docs"


def test_types_defaults_and_inherited_docstrings_are_read_from_the_classes():
    top, shelves = iter_tables(type_info(Shop), "Top", "")
    assert top.rows == [["`size`", "`large`, `small`", "", ""], ["`tags`", "list of strings", '`["new"]`', ""]]
    assert shelves == (
        "`[shelves.NAME]`",
        "One for each wall.",
        [["`width`", "number", "required", "In metres, from wall to wall."], ["`lit`", "boolean", "`false`", ""]],
    )


def test_every_key_of_study_toml_has_a_docstring():
    tables = list_tables()
    missing = [table.heading for table in tables if not table.description]
    missing += [f"{table.heading} {key}" for table in tables for key, *_, meaning in table.rows if not meaning]
    assert missing == []


def test_the_example_of_study_toml_loads(tmp_path):
    assert list(make_study(tmp_path, files={"study.toml": EXAMPLE}).spec.arms) == list(tomllib.loads(EXAMPLE)["arms"])
