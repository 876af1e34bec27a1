"""`heeded improve`: search for a better text by replays, and save it for `heeded fix`."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict, replace

from heeded.cli.context import HistoryPlace, complete_addon
from heeded.cli.output import print_answer, print_notice
from heeded.cli.output_files import check_output
from heeded.cli.replay_consent import (
    NO_HISTORY,
    SendingChoices,
    build_no_moments_error,
    exit_if_failed,
    open_replay_history,
    replay_options,
    show_plan,
    start_replaying,
)
from heeded.document import Document
from heeded.fixes.improvements import discard_improvement, save_improvement
from heeded.improvement.asking import ModelAsker
from heeded.improvement.descriptions import DescriptionSearch
from heeded.improvement.instructions import InstructionSearch
from heeded.improvement.records import Improvement, ImprovementTools
from heeded.model.records import sum_if_known
from heeded.reports.wording import format_addon_command
from heeded.study.kinds.replay.choice_moments import find_choice_moments
from heeded.study.kinds.replay.documents import format_spending
from heeded.study.kinds.replay.line_moments import find_line_moments
from heeded.study.kinds.replay.records import PlannedReplay, ReplaySpending, ReplaySubject
from heeded.study.kinds.replay.routes import ReplayRoute, route_moments
from heeded.study.kinds.replay.subject import (
    ReplayHistory,
    add_surroundings,
    list_readers,
    require_replayable,
    resolve_subject,
)
from heeded.study.kinds.trigger.cases import add_cases
from heeded.util.errors import HeededError
from heeded.util.file_changes import TextChange
from heeded.util.text import pluralize


@click.command("improve")
@click.argument("name", shell_complete=complete_addon)
@click.option("--model", metavar="NAME", help="The model that drafts. By default, the one that most moments used.")
@click.option(
    "--save-cases",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Add the prompts that were drafted for a skill with no history to this file of trigger cases.",
)
@replay_options
def improve_command(name: str, model: str | None, save_cases: Path | None, as_json: bool, **given: Any) -> None:
    """Search for a better description of a skill or subagent, or a better and shorter instruction file.

    Drafts compete at moments from your history, and the best is confirmed once on other sessions. No file is changed:
    `heeded fix NAME` applies the result. Exits 1 if the search is void or cut short.
    """
    choices = SendingChoices.parse(given)
    if save_cases:
        check_output(save_cases)
    with open_replay_history(given) as (place, history):
        subject = resolve_subject(history, name)
        search, plans, routes, left_out = _prepare_search(history, subject, name, choices, given["seed"], model)
    expected = show_plan(plans, routes, left_out, choices, place, is_most=True)
    agent = Counter(plan.moment.agent for plan in plans).most_common(1)[0][0]
    models = Counter(plan.moment.answer.model for plan in plans if plan.moment.agent == agent)
    asker = ModelAsker(routes[agent], agent, model or models.most_common(1)[0][0], place.environment)
    has_prompts = isinstance(search, DescriptionSearch) and not search.uses_drafted_cases
    material = f"the text of {subject.name}{' and some of your prompts' * has_prompts}"
    if search.questions:
        print_notice(f"For drafts, it sends {material}, with secrets redacted,")
        print_notice(f"  to {asker.recipient}, in up to {pluralize(search.questions, 'call')}.")
    if given["dry_run"]:
        print_answer(as_json, {"expected": expected}, Document)
        return
    share = choices.compute_budget_share(replace(expected, calls=expected.calls + search.questions))
    most_calls = max(0, int((expected.calls + search.questions) / share) - search.questions) if share > 1 else None
    with start_replaying(routes, choices, place) as replayer:
        tools = ImprovementTools(
            replayer=replayer, ask=asker.ask, agent=agent, most_calls=most_calls, notify=print_notice
        )
        found = search.run(tools)
    spent = _add_spending(replayer.spending, asker.spending)
    label = name if subject.kind != "instructions" else os.path.relpath(subject.file or name, place.environment.project)
    diff = _keep_result(found, subject, place)
    if save_cases and found.cases:
        add_cases(save_cases, found.cases)
    record = {"addon": subject.name, "kind": subject.kind, **asdict(found), "diff": diff, "calls": spent.calls}
    del record["text"]  # The diff shows it, with secrets redacted.
    print_answer(
        as_json,
        record | {"spent": spent, "left_out": left_out},
        lambda: _add_ending(search.build_document(found), diff, spent, label),
        place,
    )
    exit_if_failed(replayer, found.status in ("void", "stopped"))


def _prepare_search(
    history: ReplayHistory, subject: ReplaySubject, name: str, choices: SendingChoices, seed: int, model: str | None
) -> tuple[DescriptionSearch | InstructionSearch, list[PlannedReplay], dict[str, ReplayRoute], dict[str, int]]:
    if subject.kind == "mcp":
        step = f"{format_addon_command('replay', name)} --without"
        raise HeededError(f"{subject.name} is an MCP server, which has no text to improve. Try: {step}")
    is_file = subject.kind == "instructions"
    found = find_line_moments(history, subject, None) if is_file else find_choice_moments(history, subject)
    if all(each.label == "quiet" for each in found.moments):
        require_replayable(list_readers(subject, history.environment), subject.name)
    routed = route_moments(found.moments, choices.route, history.environment)
    moments = add_surroundings(routed.moments, subject, history)
    found = replace(found, moments=moments, left_out=found.left_out | routed.left_out)
    search = (
        InstructionSearch(subject, found, history, seed)
        if is_file
        else DescriptionSearch(subject, found, history, seed, agent=choices.route.agent, model=model)
    )
    plans = search.forecast_plans()
    if not plans:
        problem = f"Claude Code's and Codex's history has too few moments that bear on {subject.name}."
        step = f"See what came up with: {format_addon_command('followed' if is_file else 'why', name)}"
        if not history.tallies.sessions:
            raise HeededError(NO_HISTORY)
        on_disk = (addon for tally in history.tallies.addons.values() for addon in tally.on_disk)
        imported = next((addon.path for addon in on_disk if addon.imported_by == str(subject.file)), None)
        if imported:
            step = f"A file that it imports is improved by itself: {format_addon_command('improve', imported)}"
        raise build_no_moments_error(problem, found.left_out, step)
    agents = {plan.moment.agent for plan in plans}
    if not agents <= routed.routes.keys():  # Drafted prompts may go to an agent that has no moment.
        routed = route_moments([plan.moment for plan in plans], choices.route, history.environment)
    routes = {agent: route for agent, route in routed.routes.items() if agent in agents}
    return search, plans, routes, found.left_out


def _add_spending(*parts: ReplaySpending) -> ReplaySpending:
    tokens = sum_if_known(each.tokens for each in parts)
    return ReplaySpending(
        calls=sum(each.calls for each in parts),
        tokens=None if tokens is None else round(tokens),
        usd=sum_if_known(each.usd for each in parts),
    )


def _keep_result(found: Improvement, subject: ReplaySubject, place: HistoryPlace) -> str | None:
    """Save a better text for `heeded fix` and return its diff, or drop the proposal that this search outdates."""
    assert subject.file and subject.text is not None
    if found.text is None:
        if found.status == "nothing_better":
            discard_improvement(place.data, subject.file)
        return None
    save_improvement(
        place.data, subject.kind, subject.name, subject.file, subject.text, found.text, found.summary, found.enforce
    )
    return "\n".join(TextChange(subject.file, subject.text, found.text).format_diff())


def _add_ending(document: Document, diff: str | None, spent: ReplaySpending, name: str) -> Document:
    if diff:
        document.add_gap()
        document.add_verbatim(diff)
    document.add_gap()
    document.add_line((f"{format_spending(spent)}. No file was changed.", "muted"))
    if diff:
        document.add_step(format_addon_command("fix", name), label="To apply it: ")
    return document
