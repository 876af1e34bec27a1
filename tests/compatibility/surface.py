"""What programs rely on, read from the code as one promise a line. The files in public/ list those that were made."""

import asyncio
import inspect
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from math import inf
from pathlib import Path
from typing import Any

import click
from compatibility.reference import every_command, path_of

import heeded
from heeded.agents.entry_points import GROUP
from heeded.agents.environment import Environment
from heeded.cli import main

MODULES = ("heeded", "heeded.extend", "heeded.conformance")
_NOWHERE = Environment(Path("/nowhere"), Path("/nowhere"))
_OWN_VARIABLE = re.compile(r"\bHEEDED_[A-Z_]*[A-Z]\b")
_AGENTS_FOLDER = re.compile(r'\.folder\(\s*"([A-Z_]+)"')
_HEADERS = re.compile(r"\bOTEL_EXPORTER_OTLP_HEADERS\b")


def python() -> Iterator[str]:
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from of_object(f"{module.__name__}.{name}", getattr(module, name))
    yield f"entry-point group {GROUP}"


def of_object(name: str, thing: Any) -> Iterator[str]:
    yield name
    if inspect.isfunction(thing):
        yield from _of_signature(name, thing)
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        yield from _of_signature(name, thing)
        if fields := getattr(thing, "__struct_fields__", None) or getattr(thing, "_fields", None):
            yield _listing(f"{name} has", fields)
        for member, value in inspect.getmembers(thing):
            if not member.startswith("_") and isinstance(value, property):
                yield f"{name}.{member}"
            elif not member.startswith("_") and getattr(value, "__module__", "").startswith("heeded"):
                yield from of_object(f"{name}.{member}", getattr(value, "__func__", value))


def _of_signature(name: str, thing: Any) -> Iterator[str]:
    given = [each for each in inspect.signature(thing).parameters.values() if each.name not in ("self", "cls")]
    gathering = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    single = [each for each in given if each.kind not in gathering]
    yield _listing(f"{name}() requires", [each.name for each in single if each.default is each.empty])
    if positional := [each.name for each in single if each.kind != each.KEYWORD_ONLY]:
        yield _listing(f"{name}() takes in order", positional)
    if by_name := [each.name for each in single if each.kind != each.POSITIONAL_ONLY]:
        yield _listing(f"{name}() takes by name", by_name)
    yield from (f"{name}() takes {each.replace(annotation=each.empty)}" for each in given if each.kind in gathering)


def commands(top: click.Command = main) -> Iterator[str]:
    for context in every_command(top):
        path, required, position = path_of(context), [], 0
        for parameter in context.command.params:
            position += (is_argument := isinstance(parameter, click.Argument))
            names = [f"argument {position}"] if is_argument else parameter.opts + parameter.secondary_opts
            required += [max(names, key=len)] * parameter.required
            for name in names:
                yield f"{path} {name} takes: {_values(parameter)}"
                if parameter.multiple or parameter.nargs == -1:
                    yield f"{path} {name} may be repeated"
                if getattr(parameter, "_flag_needs_value", False) and not parameter.is_flag:
                    yield f"{path} {name} may stand alone"
        yield _listing(f"{path} requires", required)


def _values(parameter: click.Parameter) -> str:
    kind = parameter.type
    if getattr(parameter, "is_flag", False):
        return "nothing"
    if isinstance(kind, click.Choice):
        return ", ".join(kind.choices)
    if isinstance(kind, click.types.IntParamType | click.types.FloatParamType):
        low, high = getattr(kind, "min", None), getattr(kind, "max", None)
        numbers = "whole numbers" if isinstance(kind, click.types.IntParamType) else "numbers"
        return f"{numbers} from {-inf if low is None else low} to {inf if high is None else high}"
    return "any text"


def routes() -> Iterator[str]:
    from heeded.web import api
    from heeded.web.following import Follower
    from heeded.web.pages import all_pages
    from heeded.web.server import all_routes
    from heeded.web.site import Site

    data = _NOWHERE.home
    queries = {each.path: each.filters for each in api.ENDPOINTS}
    queries |= {path: page.parameters for page in all_pages() for path in (page.path, page.json_path)}
    for route in all_routes(data, _NOWHERE, Site(data, _NOWHERE, Follower(data, _NOWHERE), is_demo=False)):
        if route.path.startswith("/static/"):
            continue
        for method in sorted(route.methods - {"HEAD"}):
            yield (name := f"{method} {re.sub(r'{[^}]*}', '*', route.path)}")
            if queries.get(route.path):
                yield _listing(f"{name} takes by name", queries[route.path])


def mcp_tools() -> Iterator[str]:
    from heeded.mcp.server import server_for

    for tool in asyncio.run(server_for(_NOWHERE, _NOWHERE.home).list_tools()):
        yield _listing(f"{tool.name} requires", tool.input_schema.get("required", []))
        for name, schema in tool.input_schema["properties"].items():
            forms = schema.get("anyOf", [schema])
            values = [value for form in forms for value in form.get("enum", [form["type"]])]
            yield _listing(f"{tool.name} {name} takes", ["any text"] if values == ["string"] else values)


def variables() -> Iterator[str]:
    """heeded's own, and those that move an agent's folders."""
    for file in sorted(Path(heeded.__file__).parent.rglob("*")):
        if file.suffix in (".py", ".sh", ".js"):
            source = file.read_text(encoding="utf-8")
            for pattern in (_OWN_VARIABLE, _AGENTS_FOLDER, _HEADERS):
                yield from pattern.findall(source)


def _listing(subject: str, items: Iterable[str]) -> str:
    return f"{subject}: {', '.join(items) or 'nothing'}"


SURFACES = {"python": python, "commands": commands, "routes": routes, "mcp": mcp_tools, "variables": variables}
