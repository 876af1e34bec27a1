"""The edits to an agent's settings that switch skills off, or on again."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.agents.hook_setup import read_document, refused
from heeded.agents.layout import Switch, layout_of
from heeded.catalog.switching import with_switch, without_switch
from heeded.collect.hooks.plans import Edit
from heeded.evidence.errors import HeededError
from heeded.views.catalog.unused import Usage
from heeded.views.wording import why_command


class Switching(NamedTuple):
    edits: list[Edit]
    changed: list[Usage]


def switched(
    agent: Agent, environment: Environment, usages: Sequence[Usage], names: Sequence[str], *, off: bool
) -> Switching:
    """With no names: off takes all that can go, and on all that such a switch holds off."""
    layout = layout_of(agent)
    if not (layout and layout.switch):
        raise HeededError(f"heeded knows no setting that switches off a skill in {agent.title}. Move its folder away.")
    skills = [usage for usage in usages if usage.kind == "skill"]
    chosen = _named(skills, names) if names else [s for s in skills if (s.can_switch if off else not s.plugin)]
    edits: dict[Path, Edit] = {}
    changed = []
    for usage in chosen:
        if off and usage.standing == "switched_off":
            continue
        whole = layout.switch(environment, usage.name, usage.path, usage.scope == "project")
        typed = [replace(whole, value=layout.typed_only)] if layout.typed_only else []
        if off:
            did = _edit(edits, typed if typed and usage.standing == "typed_only" else [whole], with_switch)
        else:
            did = _edit(edits, [whole, *typed], without_switch)
        changed += [usage] * did
    return Switching([edit for edit in edits.values() if edit.after != edit.before], changed)


def _named(skills: Sequence[Usage], names: Sequence[str]) -> list[Usage]:
    known = {skill.name: skill for skill in skills}
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, 1)
            step = f"Did you mean {near[0]}?" if near else f"See where it is: {why_command(name)}"
            raise HeededError(f"This agent has no skill named {name!r} here, so nothing was changed. {step}")
        if plugin := known[name].plugin:
            raise HeededError(f"{name} comes with a plugin. Disable {plugin} as a whole, in the agent's plugin menu.")
    return [skill for skill in skills if skill.name in names]


def _edit(edits: dict[Path, Edit], switches: Iterable[Switch], change: Callable[[str, Switch], str]) -> bool:
    did = False
    for switch in switches:
        if (edit := edits.get(switch.file)) is None:
            text = read_document(switch.file).text
            edit = edits[switch.file] = Edit(switch.file, text, text)
        try:
            after = change(edit.after or "", switch)
        except (ValueError, RecursionError) as error:
            raise refused(switch.file, str(error)) from error
        if after != (edit.after or ""):
            edits[switch.file], did = edit._replace(after=after), True
    return did
