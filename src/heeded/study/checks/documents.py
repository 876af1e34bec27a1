"""Build the documents of a study's check, its forecast and its registration."""

import shlex
from collections import defaultdict
from pathlib import Path

from heeded.document import Document, TextStyle
from heeded.document.formatting import format_duration, format_minute
from heeded.reports.wording import estimate_tokens, format_usd
from heeded.study.folder import REGISTRATION
from heeded.study.spec.records import ArmProbe, CheckItem, StudyCheck, StudyForecast, StudyRegistration
from heeded.study.spec.schema import Study
from heeded.util.text import abbreviate_list, pluralize

_CHECK_STYLES: dict[str, TextStyle] = {
    "ok": "good",
    "unobservable": "muted",
    "warning": "warning",
    "failed": "strong bad",
}
_DIFF_STYLES: dict[str, TextStyle] = {"+": "good", "-": "bad"}
_TASK_CODES = {
    "untouched": "Fails untouched",
    "solution": "Passes with its solution, repeatedly",
    "do_nothing": "Fails with a change to its runner, scripts or reward alone",
    "bad_patch": "Fails with each wrong solution",
    "answer_key": "No answer key in reach",
    "record": "Its record is active, and precedes it",
    "record_path": "Cannot be solved without a file that carries the record",
    "record_delivery": "The record reaches the model there, at its trust",
    "revival": "Its revival check tells the two patches apart",
}
_MAX_DIFF_LINES, _MAX_DIFF_WIDTH, _MAX_NAMED = 8, 110, 4
_LABEL_WIDTH = 9
_PILOT_TASKS = 3


def build_check_document(check: StudyCheck, *, in_full: bool = False) -> Document:
    """Build the result of a study's check. Without `in_full`, the checks that tasks passed are summed up."""
    document = Document()
    agent = check.agent
    if agent:
        document.add_line((agent.name, "strong"), f" {agent.version or ''}", (f"  {agent.path}", "muted"))
    fine = [item for item in check.items if item.status in ("ok", "unobservable")]
    _add_items(document, [item for item in fine if in_full or item.code not in _TASK_CODES], in_full)
    for code, claim in () if in_full else _TASK_CODES.items():
        tried = {item.subject for item in check.items if item.code == code}
        troubled = {item.subject for item in check.items if item.code == code and item.status != "ok"}
        sound = tried - troubled
        if sound:
            _add_status_line(document, "ok", f"{claim}: {len(sound):,} of {pluralize(len(tried), 'task')}.")
    _add_request_differences(document, check, in_full)
    if check.forecast:
        add_forecast(document, check.forecast)
    warnings, failures = ([item for item in check.items if item.status == status] for status in ("warning", "failed"))
    if warnings or failures:
        document.add_gap()
        _add_items(document, [*warnings, *failures], in_full)
    if failures:
        document.add_heading("The check failed", f", with {pluralize(len(failures), 'problem')}. Nothing was spent.")
    else:
        document.add_heading("The check passed", f", with {pluralize(len(warnings), 'warning')}." if warnings else ".")
    return document


def _add_items(document: Document, items: list[CheckItem], in_full: bool) -> None:
    alike: defaultdict[tuple[str, str, str | None], list[str]] = defaultdict(list)
    for item in items:
        alike[item.status, item.message, item.next] += filter(None, [item.subject])
    for (status, message, step), names in alike.items():
        listed = abbreviate_list(names, len(names) if in_full else _MAX_NAMED)
        _add_status_line(document, status, f"{listed}: {message}" if listed else message)
        if step:
            document.add_step(step, indent=2 + _LABEL_WIDTH)


def _add_status_line(document: Document, status: str, text: str) -> None:
    label = "unknown" if status == "unobservable" else status
    document.add_figures([((label, _CHECK_STYLES[status]), text)], _LABEL_WIDTH)


def _add_request_differences(document: Document, check: StudyCheck, in_full: bool) -> None:
    for name, arm in check.arms.items():
        if not arm.difference:
            continue
        document.add_heading(name, f" against the control, in the first request{_format_token_difference(arm)}")
        shown = arm.difference if in_full else arm.difference[:_MAX_DIFF_LINES]
        for line in shown:
            text = line if in_full or len(line) <= _MAX_DIFF_WIDTH else f"{line[:_MAX_DIFF_WIDTH]}..."
            document.add_item((text, _DIFF_STYLES.get(line[0], "muted")))
        if len(shown) < len(arm.difference):
            document.add_line(("and more, with --all", "muted"), indent=2)


def _format_token_difference(arm: ArmProbe) -> str:
    tokens = estimate_tokens(arm.extra_chars or 0)
    if not tokens:
        return ""
    return f": about {pluralize(abs(tokens), 'token')} {'more' if tokens > 0 else 'less'}"


def add_forecast(document: Document, expected: StudyForecast, where: str = "") -> None:
    document.add_heading(pluralize(expected.trials, "trial"), where)
    unmeasured = "unknown: no pilot has measured it"
    power = f"unknown. {expected.basis}" if expected.power is None else f"{expected.power:.0%} for {expected.basis}"
    cost = unmeasured if expected.usd is None else f"about {format_usd(expected.usd)}" if expected.usd else "nothing"
    if expected.tokens and expected.usd != 0:
        tokens = f"about {float(f'{expected.tokens:.2g}'):,.0f} tokens"
        cost = f"{tokens}, at an unknown price" if expected.usd is None else f"{cost}, for {tokens}"
    took = unmeasured if expected.seconds is None else f"about {format_duration(expected.seconds)} with one job"
    document.add_figures([("power", power), ("cost", cost), ("time", took)], _LABEL_WIDTH)


def build_step_after_check(study: Study, check: StudyCheck, folder: Path) -> Document:
    document = Document()
    document.add_step(_suggest_step_after_check(study, check, shlex.quote(str(folder))))
    return document


def _suggest_step_after_check(study: Study, check: StudyCheck, place: str) -> str:
    if (study.root / REGISTRATION).exists():
        return f"heeded study status {place}"
    is_paid = study.spec.model and not study.spec.model.script
    if not (is_paid and check.forecast and check.forecast.seconds is None):
        return f"heeded study register {place}"
    tasks = min(_PILOT_TASKS, len(study.tasks))
    paid = pluralize(tasks * len(study.spec.arms), "paid trial")
    return f"heeded study pilot {place} --tasks {tasks} --repeats 1  ({paid}, to measure cost and time)"


def build_registration_document(
    study: Study, registration: StudyRegistration, head: str | None, folder: Path, *, earlier: bool
) -> Document:
    """Say that the plan is registered, now or `earlier`. `head` is the digest of the last entry of the ledger."""
    document = Document()
    if earlier:
        document.add_line(
            f"This plan is registered already, as {registration.id} on {format_minute(registration.time)}."
        )
    else:
        sizes = f"{pluralize(len(study.tasks), 'task')} in {pluralize(len(study.spec.arms), 'arm')}"
        document.add_heading(
            f"Registered as {registration.id}:", f" {pluralize(len(registration.schedule), 'trial')}, {sizes}."
        )
        document.add_line(
            "To prove later that the plan came first, commit or publish the ledger's digest now:", indent=2
        )
        document.add_line(head or "", indent=2)
    document.add_step(f"heeded study run {shlex.quote(str(folder))}")
    return document
