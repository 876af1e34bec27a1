"""Find the rules of one line and the agents that read it, and freeze them for the hook."""

import os
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.inventory import inventory
from heeded.addons.rulebook import ActiveRule, Rulebook, get_model_rules_path
from heeded.addons.worktrees import CheckoutFinder
from heeded.agents import get_agent, list_agent_names
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import get_launcher
from heeded.enforcement.hook import identify_repository
from heeded.enforcement.installation import get_blocker, get_installer
from heeded.enforcement.records import EnforcedRule, compute_checksum
from heeded.enforcement.timing import find_timing, get_breaking_steps
from heeded.model.addon import Addon
from heeded.model.tool_names import COMMON_TOOLS, normalize_tool_name
from heeded.reports.followed.lookup import RuleSubject
from heeded.rules import get_rules_path
from heeded.rules.parsing import ParsedRule, parse_rule
from heeded.rules.patterns import matches_wildcard
from heeded.rules.prefilter import list_trigger_words
from heeded.rules.steps import CHANGE_VERBS
from heeded.sandbox.executables import iter_path_matches
from heeded.util.errors import HeededError
from heeded.util.redaction import redact


class FrozenLine(NamedTuple):
    rules: list[EnforcedRule]
    notes: list[str]
    """What of the line is not enforced, and why."""


def find_line_rules(book: Rulebook, line: int, label: str) -> list[ActiveRule]:
    """Return the rules of the orders on a line, or raise an error that says why it has none."""
    rules = [rule for rule in book.rules if rule.line and rule.line <= line <= (rule.end_line or rule.line)]
    if rules:
        return rules
    orders = [index for index, order in enumerate(book.lines) if order.line <= line <= order.end_line]
    if not orders:
        problem, step = "gives no order", f"See the lines that do: heeded followed {label}"
    elif stating := sorted({rule.line for index in orders for rule in book.list_rules(index) if rule.line}):
        problem = f"only shares the rules of line {', '.join(map(str, stating))}"
        step = f"Enforce them there: heeded fix {label} --enforce {stating[0]}"
    elif any(index in book.off for index in orders):
        problem, step = "was rejected", f"To enforce it, first give it a rule in {book.rules_file}."
    else:
        problem = "is unchecked, since heeded has no rule for it"
        step = f"Write one in {get_rules_path(book.file or label)}, or run: heeded followed {label} --with-model"
    raise HeededError(f"Line {line} of {book.file} {problem}. {step}")


def normalize_file(file: str) -> str:
    """Resolve the links above a file. The file itself may be a link that each worktree has too."""
    return os.path.join(os.path.realpath(os.path.dirname(file)), os.path.basename(file))


def freeze_line(
    subject: RuleSubject,
    book: Rulebook,
    active: Sequence[ActiveRule],
    environment: UserEnvironment,
    data: Path,
    only: str | None,
    in_use: Collection[str],
) -> FrozenLine:
    """Freeze a line's rules for the agent `only`, or for each that reads the file and is used here."""
    file = normalize_file(book.file or "")
    addons, copies = _find_copies(file, environment)
    agents = _choose_agents(file, copies, environment, only, in_use)
    top, repository, folder, is_conditional = _find_reach(copies[0], addons)
    rules_file = normalize_file(book.rules_file or get_rules_path(file))
    model_file = str(get_model_rules_path(data.absolute(), subject.addon.id))
    frozen = FrozenLine([], [])
    for rule in active:
        parsed, reading = parse_rule(rule.stated), redact(rule.stated.reading or rule.description)
        timing = find_timing(parsed)
        able = [name for name in agents if timing != "turn_end" or _can_hold_a_turn(name)]
        if timing is None:
            frozen.notes.append(f'A break of "{reading}" shows only after the call, so no hook can block it.')
            continue
        frozen.notes.extend(
            f'"{reading}" is due at the end of a turn, which no hook of {get_agent(name).title} can hold back.'
            for name in agents
            if name not in able
        )
        if able:
            enforced = EnforcedRule(
                kind=subject.addon.kind,
                name=subject.addon.name,
                file=file,
                line=rule.line or 0,
                text=" ".join(book.lines[index].text for index in rule.orders) or redact(rule.stated.quote or ""),
                reading=reading,
                stated=rule.stated,
                digest=rule.digest,
                timing=timing,
                agents=able,
                top=top,
                repository=repository,
                folder=folder,
                needs_load=is_conditional or subject.addon.kind == "skill",
                words=list_trigger_words(get_breaking_steps(parsed)),
                spared_tools=_list_spared_tools(parsed),
                rules_file=rules_file,
                model_file=model_file,
                checksums=list(map(compute_checksum, (file, rules_file, model_file))),
            )
            frozen.rules.append(enforced)
    if not frozen.rules:
        raise HeededError(f"{' '.join(frozen.notes)} To fail a build instead: heeded followed {subject.label} --check")
    return frozen


def _can_hold_a_turn(agent: str) -> bool:
    blocker = get_blocker(get_agent(agent))
    return bool(blocker and blocker.end_event)


def _list_spared_tools(rule: ParsedRule) -> list[str]:
    """List the tools, by their common names, whose calls cannot break a rule."""
    steps = get_breaking_steps(rule)
    verbs = {step.verb for step in steps}
    used = [normalize_tool_name(step.pattern).lower() for step in steps if step.verb == "use"]
    needed = {"Bash"} if verbs - {"call", "use"} else set()
    needed |= {"Read"} if "read" in verbs else set()
    needed |= {"Edit", "Write"} if verbs.intersection(CHANGE_VERBS) else set()
    needed |= {name for name in COMMON_TOOLS if any(matches_wildcard(name.lower(), each) for each in used)}
    return [name for name in COMMON_TOOLS if name not in needed]


def _find_copies(file: str, environment: UserEnvironment) -> tuple[list[Addon], list[Addon]]:
    """Return an inventory that has the file, and the add-ons in it that are this file or a link to it."""
    for place in (environment, replace(environment, project=Path(_strip_agent_folder(os.path.dirname(file), None)))):
        addons = inventory(place)
        copies = [each for each in addons if each.readers and os.path.realpath(each.path) == os.path.realpath(file)]
        if copies:
            return addons, sorted(copies, key=lambda each: normalize_file(each.path) != file)
    raise HeededError(f"No agent reads {file}, so there is nobody to hold to it. See what they read: heeded catalog")


def _choose_agents(
    file: str, copies: Sequence[Addon], environment: UserEnvironment, only: str | None, in_use: Collection[str]
) -> list[str]:
    reading = {name for each in copies for name, reader in each.readers.items() if not reader.is_withheld()}
    able = [name for name in list_agent_names() if name in reading and get_blocker(get_agent(name))]
    if only and only not in able:
        problem = f"does not read {file}" if get_blocker(get_agent(only)) else "has no hook with which heeded can block"
        raise HeededError(f"{get_agent(only).title} {problem}. Leave out --agent.")
    if not able:
        raise HeededError(f"No agent that has blocking hooks gets {file}. See why: heeded why {copies[0].name}")

    def is_present(name: str) -> bool:
        agent = get_agent(name)
        programs = iter_path_matches(get_launcher(agent).executable, environment.variables)
        return name in in_use or get_installer(agent).get_agent_folder(environment).is_dir() or any(programs)

    native = [name for name in able if get_launcher(get_agent(name)).instruction_file == os.path.basename(file)]
    return [only] if only else list(filter(is_present, able)) or (native or able)[:1]


def _find_reach(addon: Addon, addons: Sequence[Addon]) -> tuple[str | None, str | None, str, bool]:
    """Return the `top`, `repository` and `folder` that an add-on binds, and whether it loads on a condition."""
    by_path, seen = {each.path: each for each in addons if each.kind == addon.kind}, {addon.path}
    while addon.imported_by in by_path and addon.imported_by not in seen:
        addon = by_path[addon.imported_by]
        seen.add(addon.path)
    own = os.path.dirname(normalize_file(addon.path))
    checkout = CheckoutFinder().find(own)
    governed = _strip_agent_folder(own, checkout and checkout.top)
    # A nested file is also loaded on demand, but its folder already says where it binds.
    is_conditional = all(reader.on_demand for reader in addon.readers.values()) and (
        governed != own or addon.scope != "project"
    )
    if addon.scope != "project":
        return None, None, "", is_conditional
    if not (checkout and checkout.git_folder):
        return governed, None, "", is_conditional
    folder = governed.removeprefix(checkout.top).strip("/")
    return checkout.top, identify_repository(checkout.git_folder), folder, is_conditional


def _strip_agent_folder(folder: str, top: str | None) -> str:
    """Return the folder that an add-on is about: the one above its `.claude`, `.github` or the like."""
    parts = Path(folder).parts
    # Outside a repository, a hidden folder far above is a part of the project's own path.
    start = len(Path(top).parts) if top else max(len(parts) - 3, 0)
    return str(Path(*parts[:start], *takewhile(lambda name: not name.startswith("."), parts[start:])))
