"""The options and the dialogue of `heeded followed --with-model`."""

import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from heeded.addons.rulebook import Rulebook, get_model_rules_path
from heeded.cli.context import HistoryPlace
from heeded.cli.options import combine_options, make_yes_option
from heeded.cli.output import confirm, print_notice, show_progress
from heeded.model.addon import AddonId
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

if TYPE_CHECKING:
    from heeded.drafting.answers import OrderOutcome
    from heeded.drafting.drafters import ModelDrafter

drafting_options = combine_options(
    click.option(
        "--with-model", is_flag=True, help="Have a model draft rules for the lines that have none. Asks first."
    ),
    click.option("--drafter", metavar="AGENT", help="The agent whose CLI and login ask the model."),
    click.option("--upstream", metavar="URL", help="Ask the model at this endpoint, instead of through an agent."),
    click.option("--key-env", metavar="NAME", help="The environment variable that holds the endpoint's API key."),
    click.option("--model", metavar="NAME", help="The model to ask. By default, the agent's own."),
    click.option("--ask-again", is_flag=True, help="Also ask about the lines that got no rule before."),
    make_yes_option("Send the add-on's text to the model without asking."),
)


class DraftingChoices(NamedTuple):
    drafter: str | None
    upstream: str | None
    key_env: str | None
    model: str | None
    ask_again: bool
    yes: bool


def pop_drafting_choices(options: dict[str, Any]) -> DraftingChoices | None:
    """Remove the drafting options from `options`, and return them if `--with-model` is among them."""
    choices = DraftingChoices(*(options.pop(name) for name in DraftingChoices._fields))
    if not options.pop("with_model"):
        given = next((name for name, value in choices._asdict().items() if value and name != "yes"), None)
        if given:
            raise HeededError(f"--{given.replace('_', '-')} goes with --with-model. Add that, or leave it out.")
        return None
    if choices.upstream is not None and choices.drafter:
        raise HeededError("--drafter and --upstream each name whom to ask. Give one of them.")
    if choices.upstream == "":
        raise HeededError("--upstream is empty. Give the endpoint's URL.")
    if choices.key_env and choices.upstream is None:
        raise HeededError("--key-env holds the key of an endpoint. Add --upstream URL.")
    return choices


def draft_rules(
    choices: DraftingChoices, place: HistoryPlace, addon: AddonId, text: str, book: Rulebook, agents: Sequence[str]
) -> None:
    """Ask for rules once the user agrees, and save them. `agents` are those that have already been given the text."""
    from heeded.drafting.drafts import plan_drafts, request_drafts
    from heeded.sandbox.temp_folders import use_private_temp_folder
    from heeded.study.trial.model_client import NoAnswerError

    plan = plan_drafts(text, book, get_model_rules_path(place.data, addon), ask_again=choices.ask_again)
    count = sum(len(question.orders) for question in plan.questions)
    if plan.asked_before:
        print_notice(f"{pluralize(plan.asked_before, 'line')} got no rule before. To ask once more, add --ask-again.")
    if plan.postponed and not count:
        raise HeededError("This add-on has as many drafted rules as it can. Write the rest with --correct LINE.")
    if not count:
        print_notice("No line is left to ask about, so nothing was sent.")
        return
    drafter = _choose_drafter(choices, place, agents)
    size = sum(len(question.text) for question in plan.questions)
    print_notice(f"To draft rules for {pluralize(count, 'line')}, this sends to {drafter.recipient}:")
    print_notice(f"  the text of {book.file or addon.name}, with secrets redacted, and a guide to the rule language")
    print_notice(f"  in {pluralize(len(plan.questions), 'request')}, {size:,} characters in all. No session is sent.")
    confirm("The model's provider may charge for it.", choices.yes, "Nothing was sent.")
    outcomes: list[OrderOutcome] = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the agent's CLI is stopped too.
    try:
        show_progress("Waiting for the model")
        with use_private_temp_folder():
            for outcome in request_drafts(plan, drafter):
                outcomes.append(outcome)
                show_progress(f"Asked about {len(outcomes):,} of {count:,} lines")
    except NoAnswerError as error:
        step = "Check the endpoint" if choices.upstream else "Check that the agent is up to date and logged in"
        raise HeededError(f"No drafts came: {str(error).rstrip('.')}. {step}, then run this again.") from None
    finally:
        show_progress("")
        _print_outcomes(outcomes)
    if plan.postponed:
        print_notice(f"{pluralize(plan.postponed, 'more line')} did not fit. Run this again to ask about them.")


def _choose_drafter(choices: DraftingChoices, place: HistoryPlace, agents: Sequence[str]) -> "ModelDrafter":
    from heeded.drafting.drafters import build_agent_drafter, build_endpoint_drafter

    if choices.upstream is not None:
        return build_endpoint_drafter(choices.upstream, choices.key_env, choices.model, place.environment.variables)
    return build_agent_drafter(choices.drafter, choices.model, place.environment, agents)


def _print_outcomes(outcomes: Sequence["OrderOutcome"]) -> None:
    for order, rules, faults in outcomes:
        for rule in rules:
            print_notice(f"  line {order.line}: {rule.reading or rule.id}")
        for fault in faults:
            print_notice(f"  line {order.line}: a draft was dropped, because {fault}.")
    if outcomes:
        drafted = sum(bool(each.rules) for each in outcomes)
        print_notice(f"{drafted:,} of {pluralize(len(outcomes), 'line')} got a rule.")
