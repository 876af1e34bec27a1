"""Generate docs/reference/study-toml.md from the types, defaults and field docstrings of the spec classes."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec import NODEFAULT
from msgspec import inspect as schema
from reference.markdown import format_page, format_table

from heeded.study.spec.schema import StudySpec, TaskSpec

EXAMPLE = """\
question = "Does the conventions file help, beyond its length?"
repeats = 3

[agent]
name = "codex"

[model]
upstream = "https://api.openai.com"
key_env = "OPENAI_API_KEY"

[arms.control]
[arms.treatment]
add = ["addons/AGENTS.md"]
[arms.placebo]
placebo = "addons/AGENTS.md"

[decision]
metric = "success"
min_effect = 0.10
guardrails = [{ metric = "cost_usd", tolerance = 0.25 }]

[[predictions]]
text = "The file raises the pass rate by 15 points or more."
arm = "treatment"
at_least = 0.15

[budget]
usd = 50
trial_calls = 60
"""
_OPENING = "These are the keys of a [study](../studies.md). Paths are relative to the file's folder."
_TASK_OPENING = """\
A [task](../tasks.md) may have this file. heeded's keys go above the first table. Harbor's keys are accepted too:
`timeout_sec` under `[agent]` and `[verifier]` is honoured, and `study check` lists those that are not, such as images,
resources and network settings. A task with `[[steps]]` is refused.
"""
_TYPE_NAMES = {
    schema.BoolType: "boolean",
    schema.DictType: "table",
    schema.FloatType: "number",
    schema.IntType: "integer",
    schema.StrType: "string",
}


class TomlTable(NamedTuple):
    heading: str
    description: str
    rows: list[list[str]]


def build_page() -> str:
    parts = [_OPENING, f"```toml\n{EXAMPLE}```"]
    for table in list_tables():
        keys = format_table(["Key", "Type", "Default", "Meaning"], table.rows)
        parts += [f"## {table.heading}", table.description, keys]
    return format_page("study.toml", parts)


def list_tables() -> list[TomlTable]:
    return [
        *iter_tables(schema.type_info(StudySpec), "Top level", "These keys go above the first table."),
        *iter_tables(schema.type_info(TaskSpec), "task.toml", _TASK_OPENING),
    ]


def iter_tables(struct: schema.StructType, heading: str, description: str, prefix: str = "") -> Iterator[TomlTable]:
    """Yield the table of a struct's plain keys, and then a table for each struct nested in it."""
    docstrings, rows, nested = _read_field_docstrings(struct.cls), [], []
    for field in struct.fields:
        kind, meaning, path = _strip_optional(field.type), docstrings.get(field.name, ""), prefix + field.encode_name
        match kind:
            case schema.StructType():
                nested += iter_tables(kind, f"`[{path}]`", meaning, f"{path}.")
            case schema.DictType(value_type=schema.StructType() as inner):
                nested += iter_tables(inner, f"`[{path}.NAME]`", meaning, f"{path}.NAME.")
            case schema.VarTupleType(item_type=schema.StructType() as inner):
                nested += iter_tables(inner, f"`[[{path}]]`", meaning, f"{path}.")
            case _:
                rows.append([f"`{field.encode_name}`", _format_type(kind), _format_default(field), meaning])
    yield TomlTable(heading, description, rows)
    yield from nested


def _read_field_docstrings(cls: type) -> dict[str, str]:
    """Python discards the string below a field, so read it from the source of the class and its bases."""
    docstrings = {}
    for owner in reversed(cls.__mro__):
        if getattr(owner, "__struct_fields__", ()) and not owner.__module__.startswith("msgspec"):
            for statements in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
                match statements:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str() as text)):
                        docstrings[name] = " ".join(text.split())
    return docstrings


def _strip_optional(kind: schema.Type) -> schema.Type:
    if isinstance(kind, schema.UnionType):
        (kind,) = (member for member in kind.types if not isinstance(member, schema.NoneType))
    return kind


def _format_type(kind: schema.Type) -> str:
    if isinstance(kind, schema.LiteralType):
        return ", ".join(f"`{value}`" for value in kind.values)
    if isinstance(kind, schema.VarTupleType):
        return f"list of {_format_type(kind.item_type)}s"
    return _TYPE_NAMES[type(kind)]


def _format_default(field: schema.Field) -> str:
    if field.required:
        return "required"
    return "" if field.default in (NODEFAULT, None, "", ()) else f"`{json.dumps(field.default)}`"
