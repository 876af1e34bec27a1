"""What `heeded replay` and `heeded improve` share: their options, the question before anything is sent, and the run."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import click

from heeded.addons.inventory import inventory_for_history
from heeded.agents import get_agent
from heeded.agents.login import name_provider
from heeded.cli.context import HistoryPlace, build_filter_options, open_history
from heeded.cli.options import combine_options, json_option, make_yes_option
from heeded.cli.output import confirm, print_notice
from heeded.cli.study.run import INTERRUPTED_STATUS, extra_usage_option, watch_run
from heeded.reports.filters import parse_filters
from heeded.reports.tally import tally_history
from heeded.study.kinds.replay.documents import format_spending, iter_left_out_notes
from heeded.study.kinds.replay.forecast import forecast_replays
from heeded.study.kinds.replay.records import PlannedReplay, ReplaySpending
from heeded.study.kinds.replay.replayer import TrialReplayer, apply_replay_budget, find_replay_agents, open_replayer
from heeded.study.kinds.replay.routes import NEVER_SENT, ReplayRoute, RouteOptions
from heeded.study.kinds.replay.subject import ReplayHistory, require_replayable
from heeded.study.runner.records import RunOptions
from heeded.study.spec.budget import DEFAULT_USD, describe_limits
from heeded.study.spec.schema import StudyBudget
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import abbreviate_list, pluralize

NO_HISTORY = (
    "No session is on record within the filters and the privacy settings, so there is nothing to replay. "
    "See what heeded finds with: heeded doctor"
)

replay_options = combine_options(
    click.option("--upstream", metavar="URL", help="Send the requests here, instead of under the agent's own login."),
    click.option("--key-env", metavar="NAME", help="The environment variable that holds the endpoint's API key."),
    click.option("--any-provider", is_flag=True, help="Also send sessions that another provider first received."),
    build_filter_options("addon", "status"),
    click.option(
        "--max-usd",
        type=click.FloatRange(0, min_open=True),
        metavar="N",
        help=f"Budget in US dollars. By default {DEFAULT_USD:g}, unless --max-tokens is given.",
    ),
    click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Budget in tokens."),
    click.option("--max-calls", type=click.IntRange(1), metavar="N", help="Limit on model calls."),
    extra_usage_option,
    click.option("--jobs", "-j", type=click.IntRange(1, 64), metavar="N", help="How many trials to run in parallel."),
    click.option("--seed", type=int, default=1, metavar="N", help="Fixes which moments are chosen."),
    click.option("--dry-run", is_flag=True, help="Show what would be sent, and send nothing."),
    make_yes_option("Send without asking."),
    json_option,
)


class SendingChoices(NamedTuple):
    route: RouteOptions
    limits: StudyBudget
    run: RunOptions
    yes: bool

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "SendingChoices":
        if given["upstream"] == "" or (given["key_env"] and not given["upstream"]):
            raise HeededError("--upstream is missing or empty. Give the endpoint's URL, or leave out --key-env too.")
        if given["max_usd"] is not None and not math.isfinite(given["max_usd"]):
            raise HeededError("--max-usd is not a number. Give one such as 5.")
        return cls(
            RouteOptions(given["upstream"], given["key_env"], given["agent"], given["any_provider"]),
            StudyBudget(usd=given["max_usd"], tokens=given["max_tokens"], calls=given["max_calls"]),
            RunOptions(given["jobs"], forget_usage=True, allow_extra_usage=given["allow_extra_usage"]),
            given["yes"],
        )

    @property
    def budget(self) -> StudyBudget:
        return apply_replay_budget(self.limits)

    def compute_budget_share(self, expected: ReplaySpending) -> float:
        """Return how much of the tightest limit some spending would take."""
        budget = self.budget
        pairs = (expected.usd, budget.usd), (expected.tokens, budget.tokens), (expected.calls, budget.calls)
        return max(((amount or 0) / limit for amount, limit in pairs if limit), default=0)


@contextmanager
def open_replay_history(given: Mapping[str, Any]) -> Iterator[tuple[HistoryPlace, ReplayHistory]]:
    require_replayable([given["agent"]] if given["agent"] else [])
    filters = parse_filters(**{name: given[name] for name in ("agent", "project", "since", "until")})
    with open_history() as (place, store, _):
        tallies = tally_history(store, filters, inventory_for_history(place.environment))
        yield place, ReplayHistory(store, tallies, place.environment, filters)


def build_no_moments_error(problem: str, left_out: Mapping[str, int], step: str) -> HeededError:
    return HeededError(" ".join([problem, *iter_left_out_notes(left_out), step]))


def show_plan(
    plans: Sequence[PlannedReplay],
    routes: Mapping[str, ReplayRoute],
    left_out: Mapping[str, int],
    choices: SendingChoices,
    place: HistoryPlace,
    *,
    is_most: bool = False,
) -> ReplaySpending:
    """Say on stderr what would be sent, to whom and at what cost, and return that cost."""
    shorten, moments = place.build_text_adapter(), {plan.moment.id: plan.moment for plan in plans}.values()
    for agent, route in routes.items():
        own = [each for each in moments if each.agent == agent]
        projects = Counter(shorten(f"{each.project}/", "").rstrip("/") for each in own if each.project)
        models = {plan.arm.model or plan.moment.answer.model for plan in plans if plan.moment.agent == agent}
        if own:
            print_notice(f"This sends to {route.recipient}:")
            title, amount = get_agent(agent).title, "up to " * is_most
            if all(each.answer.provider == NEVER_SENT for each in own):
                print_notice(f"  {amount}{pluralize(len(own), 'drafted prompt')} and no session")
                print_notice(f"  each with the instruction files and the catalog that {title} would add")
            else:
                sessions = pluralize(len({each.session for each in own}), f"{title} session")
                print_notice(f"  {amount}{pluralize(len(own), 'moment')} of {sessions}")
                providers = sorted({name_provider(each.answer.provider, each.answer.model) for each in own})
                print_notice(f"  first sent to {redact(abbreviate_list(providers))}")
                print_notice("  each with the whole conversation before it, tool output included and nothing redacted")
            print_notice(f"  from {abbreviate_list([name for name, _ in projects.most_common()], 8) or 'no project'}")
            print_notice(f"  for {abbreviate_list(sorted(filter(None, models)), 8) or 'the default model'}")
    for note in iter_left_out_notes(left_out):
        print_notice(note)
    expected = forecast_replays(plans)
    share = max(1, choices.compute_budget_share(expected))  # A search shrinks to fit its budget.
    shown = ReplaySpending(
        calls=round(expected.calls / share),
        tokens=expected.tokens and round(expected.tokens / share),
        usd=expected.usd and expected.usd / share,
    )
    amount = f"{'Up to' if is_most else 'Expected:'} {format_spending(shown)}."
    print_notice(f"{amount} The budget is {describe_limits(choices.budget)}. No tool runs on this machine.")
    return expected


@contextmanager
def start_replaying(
    routes: Mapping[str, ReplayRoute], choices: SendingChoices, place: HistoryPlace
) -> Iterator[TrialReplayer]:
    """Ask the user, and yield the replayer that shows its progress and stops at Ctrl-C."""
    find_replay_agents(routes, place.environment)
    confirm("The provider may charge for it.", choices.yes, "Nothing was sent.")
    with watch_run() as (progress, stop):
        options = choices.run._replace(progress=progress, stop=stop)
        with open_replayer(routes, place.environment, choices.limits, options) as replayer:
            yield replayer


def exit_if_failed(replayer: TrialReplayer, has_failed: bool) -> None:
    if has_failed:
        sys.exit(INTERRUPTED_STATUS if replayer.stop and replayer.stop.code == "interrupted" else 1)
