"""docs/reference/findings.md has one row, with a fix, for each code that the source can give."""

import ast
import re
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

import heeded
from heeded.model.probe_records import ProbedDelivery

DOCS = Path(__file__).parents[2] / "docs"
PACKAGES = ("chain", "catalog", "views", "probe")
RECORDS = re.compile(r"\w*Finding|Departure|Obstacle")
FAILURES = ("failed", "denied")


def codes_in(sources):
    """The first argument of each record of a finding, and of each function with a parameter `code`."""
    trees = [ast.parse(source) for source in sources]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    positions = {each.name: names.index("code") for each in functions if "code" in (names := parameters(each))}
    codes = set()
    for function in functions:
        for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
            if RECORDS.fullmatch(name) or name in positions:
                given = {keyword.arg: keyword.value for keyword in call.keywords}
                codes.update(values(given.get("code") or call.args[positions.get(name, 0)], function))
    return codes


def parameters(function):
    return [each.arg for each in function.args.args if each.arg != "self"]


def values(node, function):
    """A code that is only handed on gives nothing. One that cannot be read here fails the test."""
    match node:
        case ast.Constant(str() as code):
            return [code]
        case ast.IfExp(_, one, other):
            return values(one, function) + values(other, function)
        case ast.JoinedStr([ast.Constant(start), ast.FormattedValue(ast.Attribute(_, "status"))]):
            return [start + status for status in FAILURES]
        case ast.Attribute(_, "code") | ast.Starred():
            return []
        case ast.Name(name) if bound := list(bindings(name, function)):
            return [code for each in bound for code in values(each, function)]
        case ast.Name("code") if "code" in parameters(function):
            return []
    raise AssertionError(f"Cannot tell which code {ast.unparse(node)} is, in {function.name}. Write it out.")


def bindings(name, function):
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            yield node.value
        elif isinstance(node, ast.For) and name in (names := list(map(ast.unparse, getattr(node.target, "elts", ())))):
            yield from (row.elts[names.index(name)] for row in node.iter.elts)


def rows_below(heading, page):
    """Of each table whose first column has this heading."""
    tables = re.findall(rf"^\| {heading} \|.*\n\|-.*\n((?:\|.*\n)+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for table in tables for row in table.splitlines()]


@pytest.fixture(scope="module")
def codes():
    files = (file for package in PACKAGES for file in Path(heeded.__file__).with_name(package).rglob("*.py"))
    return codes_in(text for file in files if RECORDS.search(text := file.read_text(encoding="utf-8")))


def test_each_code_and_each_short_delivery_has_one_row_with_a_meaning_and_a_fix(codes):
    for heading, expected in (("Code", codes), ("Delivery", set(get_args(ProbedDelivery)) - {"full"})):
        rows = rows_below(heading, DOCS / "reference/findings.md")
        assert Counter(row[0] for row in rows) == Counter(expected)
        assert all(len(row) >= 3 and all(row) for row in rows)


def test_no_other_page_has_a_table_of_them(codes):
    # A study's checks have codes of their own, which may share a name with these.
    pages = (page for page in DOCS.rglob("*.md") if page.name != "findings.md" and "stud" not in page.name)
    assert not {(page.name, row[0]) for page in pages for row in rows_below("Code", page) if row[0] in codes}


def test_a_new_code_is_seen_however_it_is_given():
    source = """
def lead(path, code):
    return AddonFinding(code)

def check(event):
    code = "one" if event else "two"
    return Finding(code), lead("path", "three"), Departure(code="four"), Finding(f"five_{event.status}")
"""
    assert codes_in([source]) == {"one", "two", "three", "four", "five_failed", "five_denied"}
    with pytest.raises(AssertionError, match="Cannot tell"):
        codes_in(["def check(event): return Finding(event.kind)"])
