"""`heeded replay`: whether an edit changes what the model does at recorded moments."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from heeded.cli.context import HistoryPlace, complete_addon
from heeded.cli.output import print_answer, print_document, print_notice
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
from heeded.reports.wording import format_addon_command
from heeded.study.kinds.replay.comparison import ReplayRequirement, compare_arms, plan_comparison
from heeded.study.kinds.replay.documents import build_moments_document, format_spending
from heeded.study.kinds.replay.forecast import forecast_replays
from heeded.study.kinds.replay.question import (
    ReplayArms,
    ReplayCriterion,
    RequestedChange,
    build_arms,
    find_moments,
    keep_first_moments,
)
from heeded.study.kinds.replay.reading import TranscriptFinder
from heeded.study.kinds.replay.records import FoundMoments, ReplaySubject
from heeded.study.kinds.replay.report import build_replay_document, build_report
from heeded.study.kinds.replay.routes import route_moments
from heeded.study.kinds.replay.sampling import DEFAULT_MOMENTS, SampledMoment, choose_moments, choose_repeats
from heeded.study.kinds.replay.saved_sets import check_set_folder, load_set, save_set
from heeded.study.kinds.replay.subject import list_readers, require_replayable, resolve_subject
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_PATH = click.Path(path_type=Path)
_CHANGES = "--with FILE, --without, --against REVISION"


@click.command("replay")
@click.argument("name", shell_complete=complete_addon)
@click.option("--with", "file", type=_PATH, metavar="FILE", help="Compare the current text with this whole new text.")
@click.option("--without", is_flag=True, help="Compare with no add-on or, with --line, with that line removed.")
@click.option("--against", "revision", metavar="REVISION", help="Compare this git revision with the working copy.")
@click.option(
    "--model", metavar="NAME", help="Compare the recorded model with this one. With another change, both arms use it."
)
@click.option(
    "--line",
    "lines",
    type=click.IntRange(1),
    multiple=True,
    metavar="N",
    help="Judge by this line of the current text. By default, by the lines that the change touches.",
)
@click.option(
    "--moments", "most", type=click.IntRange(1, 1000), default=DEFAULT_MOMENTS, metavar="N", help="The most moments."
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    metavar="K",
    help="Trials of each moment in each arm. By default 1, and up to 3 if there are few moments.",
)
@click.option(
    "--require",
    type=click.Choice(get_args(ReplayRequirement)),
    help="Exit 1 unless the change is shown to be better, is shown to be the same or better, or shows no loss.",
)
@click.option("--save", type=_PATH, metavar="DIR", help="Show the moments, and keep those you pick in a new folder.")
@click.option("--pick", metavar="NUMBERS", multiple=True, help="The moments to save, separated by commas, or `all`.")
@click.option("--set", "saved", type=_PATH, metavar="DIR", help="Replay the moments that --save kept.")
@replay_options
def replay_command(name: str, save: Path | None, saved: Path | None, as_json: bool, **given: Any) -> None:
    """Replay recorded moments with one change to the add-on NAME, and see what the model does next.

    Each trial is one model call, and no tool runs. NAME is an instruction file, a skill, a subagent or an MCP server,
    as used with Claude Code or Codex. Exits 1 if the result is void or cut short, or --require is not met.
    """
    change = RequestedChange(**{field: given[field] for field in RequestedChange.__struct_fields__})
    choices, is_comparing = SendingChoices.parse(given), _check_options(change, save, saved, given)
    with open_replay_history(given) as (place, history):
        subject = resolve_subject(history, name)
        arms, fixed = build_arms(subject, change), None
        if saved:
            criterion, fixed = load_set(saved, subject)
            is_excluded = TranscriptFinder(history.store, place.environment).is_excluded
            if any(is_excluded(each.moment.project) for each in fixed):
                raise HeededError(f"{saved} holds sessions of an excluded project. See which with: heeded privacy")
            found = FoundMoments([each.moment for each in fixed], criterion.build_judge(subject, place.environment))
        else:
            criterion, found = find_moments(history, subject, arms, change.lines)
    if arms.is_removal and criterion.lines:
        found = keep_first_moments(found)
    if all(each.label == "quiet" for each in found.moments):
        require_replayable(list_readers(subject, place.environment), subject.name)
        raise _explain_no_moments(name, subject, criterion, found, has_history=bool(history.tallies.sessions))
    if not is_comparing:
        assert save
        sample = choose_moments(found.moments, given["most"], given["seed"])
        _save_moments(save, subject, criterion, sample, given, as_json, place)
        print_answer(as_json, {"saved": str(save)}, Document)
        return
    routed = route_moments(found.moments, choices.route, place.environment)
    found = msgspec.structs.replace(found, moments=routed.moments, left_out=found.left_out | routed.left_out)
    sample, repeats = _fit_budget(found, fixed, arms, choices, given)
    plans = plan_comparison(sample, arms.current, arms.changed, repeats)
    if (arms.current.content, arms.current.model) == (arms.changed.content, arms.changed.model):
        print_notice("The two arms are identical, so any difference between them is chance.")
    if arms.changed.content.is_removed and criterion.lines is None:
        print_notice(f"Without {subject.name} nothing can choose it. This shows what the model does in its place.")
    expected = show_plan(plans, routed.routes, found.left_out, choices, place)
    if given["dry_run"]:
        print_answer(as_json, {"moments": len(sample), "expected": expected}, lambda: build_moments_document(sample))
        return
    if save:
        _save_moments(save, subject, criterion, sample, given, as_json, place)
    with start_replaying(routed.routes, choices, place) as replayer:
        result = compare_arms(replayer, found.judge, sample, arms.current, arms.changed, repeats)
    if not result.moments and result.verdict != "void":
        spent = f"No moment was replayed in both arms, after {format_spending(replayer.spending)}."
        if replayer.stop and replayer.stop.code == "interrupted":
            print_notice(f"Interrupted. {spent}")
            exit_if_failed(replayer, has_failed=True)
        problem = next(iter(result.problems)).rstrip(".")
        step = "Fix that, or choose other moments with --seed, --since or --project."
        raise HeededError(f"{spent} {result.stopped or f'The cause: {problem}. {step}'}")
    report = build_report(result, subject, criterion, arms, replayer.spending, found.left_out, given["require"])
    print_answer(as_json, report, lambda: build_replay_document(report, name, change, arms), place)
    exit_if_failed(replayer, report.verdict == "void" or bool(report.stopped) or report.passed is False)


def _check_options(change: RequestedChange, save: Path | None, saved: Path | None, given: dict[str, Any]) -> bool:
    """Refuse options that do not go together, and return whether there is a change to replay."""
    changes = sum(map(bool, (change.file, change.revision, change.without)))
    if changes > 1:
        raise HeededError(f"A replay makes one change. Give one of {_CHANGES}.")
    if not (changes or change.model or (save and not given["require"])):
        raise HeededError(f"There is nothing to compare. Add one of {_CHANGES} or --model NAME.")
    if saved and (save or (change.lines and not change.without)):
        raise HeededError("A saved set has its own moments and lines. With --set, leave out --save and --line.")
    if given["pick"] and not save:
        raise HeededError("--pick chooses what to save. Add --save DIR.")
    if save and given["dry_run"]:
        raise HeededError("--dry-run saves nothing. Leave out one of --dry-run and --save.")
    if save:
        check_set_folder(save)
    return bool(changes or change.model)


def _explain_no_moments(
    name: str, subject: ReplaySubject, criterion: ReplayCriterion, found: FoundMoments, *, has_history: bool
) -> HeededError:
    if not has_history:
        return HeededError(NO_HISTORY)
    problem = "No moment can be replayed: Claude Code's and Codex's history has none at which "
    if criterion.lines is not None:
        step = f"See which lines came up with: {format_addon_command('followed', name)}"
        return build_no_moments_error(f"{problem}{criterion.describe(subject.name)} or broken.", found.left_out, step)
    command = "improve" if subject.kind == "skill" else "why"
    step = f"Next: {format_addon_command(command, name)}"
    return build_no_moments_error(f"{problem}{subject.name} was chosen or probably missed.", found.left_out, step)


def _fit_budget(
    found: FoundMoments,
    fixed: Sequence[SampledMoment] | None,
    arms: ReplayArms,
    choices: SendingChoices,
    given: dict[str, Any],
) -> tuple[list[SampledMoment], float]:
    """Choose the moments and the repeats. If the budget is too small, repeats go first, and then moments."""
    weights = {each.moment.id: each.weight for each in fixed or ()}
    most = given["most"]
    sample = [SampledMoment(each, weights[each.id]) for each in found.moments if fixed]
    sample = sample or choose_moments(found.moments, most, given["seed"])
    repeats = given["repeats"] or choose_repeats(len(sample))
    while True:
        share = choices.compute_budget_share(
            forecast_replays(plan_comparison(sample, arms.current, arms.changed, repeats))
        )
        if share <= 1:
            return sample, repeats
        if repeats > 1 and not given["repeats"]:
            repeats = max(1, min(repeats / share, repeats - 1 / len(sample)))
        elif fixed or len(sample) == 1:
            raise HeededError(
                f"{pluralize(len(sample), 'moment')} would take {share:.1f} times the budget. "
                "Raise --max-usd, --max-tokens or --max-calls."
            )
        else:
            sample = choose_moments(found.moments, max(1, int(len(sample) / share)), given["seed"])


def _save_moments(
    folder: Path,
    subject: ReplaySubject,
    criterion: ReplayCriterion,
    sample: Sequence[SampledMoment],
    given: dict[str, Any],
    as_json: bool,
    place: HistoryPlace,
) -> None:
    print_document(build_moments_document(sample), place, to_stderr=as_json)
    print_notice("Each is saved with its whole conversation. Secrets are redacted, but names, paths and code are not.")
    if not (given["pick"] or given["yes"] or (sys.stdin and sys.stdin.isatty())):
        raise HeededError("Nothing is saved until you choose. Run it again with --pick 1,2 or --pick all.")
    answer = " ".join(given["pick"]) or ("all" if given["yes"] else None)
    answer = answer or click.prompt("Which to save (numbers, all or none)", default="none", err=True)
    picks, numbers = set(answer.replace(",", " ").lower().split()), [str(n + 1) for n in range(len(sample))]
    unknown = sorted(picks - {*numbers, "all", "none"})
    if unknown:
        raise HeededError(f"There is no moment {unknown[0]!r}. Pick numbers from 1 to {len(sample)}, or all.")
    kept = [each for number, each in zip(numbers, sample, strict=True) if picks & {number, "all"}]
    if not kept:
        print_notice("Nothing was saved.")
        return
    save_set(folder, subject, criterion, kept)
    print_notice(f"Saved {pluralize(len(kept), 'moment')}. To replay them, add: --set {shlex.quote(str(folder))}")
