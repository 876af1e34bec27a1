"""Describes one trial, with excerpts from the evidence in its folder."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from heeded.document import Document
from heeded.document.formatting import format_minute
from heeded.reports.wording import format_usd
from heeded.study.folder import DIFF, STDERR, VERIFIER_LOG
from heeded.study.ledger.dataset import find_study_root, read_records
from heeded.study.ledger.trial_folders import find_altered_files, find_trial, locate_trial_folder, read_pilot_trials
from heeded.study.report.documents import describe_model_use, format_code
from heeded.study.spec.budget import count_total_tokens, format_extra_usage_note
from heeded.study.spec.records import TrialRecord
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import abbreviate_list, pluralize

_EXCERPT_LINES = 20
_EXCERPT_BYTES = 64 * 2**10
_MAX_LINE_CHARS = 200
_LABEL_WIDTH = 11


class TrialFileExcerpt(Struct, frozen=True):
    file: str
    lines: list[str]
    whole: bool


class TrialDetails(TrialRecord, frozen=True, kw_only=True):
    """A trial's record, with its place in the study and excerpts from its files."""

    trial: str
    pilot: bool
    folder: str
    in_dataset: bool
    """Whether it fills its slot, and so enters the verdict."""
    other_attempts: list[str]
    reclassified: list[str]
    altered: list[str]
    """Files that are missing, or no longer match the record."""
    excerpts: list[TrialFileExcerpt]


def load_trial_details(root: Path, trial_name: str, *, pilot: bool = False) -> TrialDetails:
    dataset, _ = read_records(find_study_root(root))
    root = dataset.root
    trials = read_pilot_trials(root) if pilot else dataset.attempts
    trial = find_trial(trials, trial_name)
    if trial is None:
        step = f"heeded study report {shlex.quote(str(root))} --csv" + " --pilot" * pilot
        raise HeededError(
            f"There is no {'pilot ' * pilot}trial {trial_name!r} with an intact record. List them with: {step}"
        )
    folder = locate_trial_folder(root, trial.id, pilot)
    wanted = (DIFF, VERIFIER_LOG, *[STDERR] * (trial.exit_status != 0))
    return TrialDetails(
        **asdict(trial),
        trial=trial.id,
        pilot=pilot,
        folder=str(folder),
        in_dataset=not pilot and dataset.counted.get(trial.slot.number) == trial,
        other_attempts=[each.id for each in trials if each.slot == trial.slot and each.id != trial.id],
        reclassified=[each.text for each in dataset.reclassified if each.trial == trial.id and not pilot],
        altered=find_altered_files(folder, trial),
        excerpts=[excerpt for name in wanted if (excerpt := _read_excerpt(folder / name, from_end=name != DIFF))],
    )


def _read_excerpt(path: Path, *, from_end: bool) -> TrialFileExcerpt | None:
    if not path.is_file() or not (size := path.stat().st_size):
        return None
    with path.open("rb") as file:
        file.seek(max(0, size - _EXCERPT_BYTES) if from_end else 0)
        lines = redact(file.read(_EXCERPT_BYTES).decode(errors="replace")).expandtabs(4).splitlines()
    kept = [line[:_MAX_LINE_CHARS] for line in (lines[-_EXCERPT_LINES:] if from_end else lines[:_EXCERPT_LINES])]
    return TrialFileExcerpt(path.name, kept, kept == lines and size <= _EXCERPT_BYTES)


def iter_trial_facts(trial: TrialDetails) -> Iterator[tuple[str, str]]:
    """Yield the facts about a trial as pairs of a label and a text."""
    verification, machine, agent = trial.verification, trial.machine, trial.agent
    reasons = format_code(trial.cause or ""), verification.failure_class if verification else None
    detail = trial.detail or (verification.detail if verification else "")
    yield "ending", ", ".join(filter(None, (format_code(trial.ending), *reasons))) + f": {detail}" * bool(detail)
    if verification and verification.reward is not None:
        yield "reward", f"{verification.reward:g}"
    for one in verification.judgements if verification else ():
        yield "inferred", f"{one.name} {'passed' if one.passed else 'failed'}. {one.reason}".strip()
    if not (trial.in_dataset or trial.pilot):
        yield "counts", "no"
    if trial.other_attempts:
        yield "attempts", f"also {', '.join(trial.other_attempts)}"
    yield from (("deviation", text) for text in trial.reclassified)
    yield from (("mark", f"{format_code(flag.code)}: {flag.detail}") for flag in trial.marks)
    if trial.arrivals is None:
        yield "delivery", "unobservable"
    yield from (
        ("delivery", f"{each.name} ({each.kind}): {format_code(each.delivery)}") for each in trial.arrivals or ()
    )
    answers = {True: "yes", False: "no", None: "unknown"}
    if trial.decision:
        yield "record", ", ".join(f"{name} {answers[holds]}" for name, holds in trial.decision_measures.items())
    if trial.arrivals:
        yield "use", ", ".join(f"{name} {answers[getattr(trial, name)]}" for name in ("offered", "loaded", "followed"))
    yield "model", f"{', '.join(trial.models) or 'unknown'}; {_format_count(trial.calls, 'call')}"
    cost = "cost unknown" if trial.cost_usd is None else format_usd(trial.cost_usd)
    tokens = _format_count(count_total_tokens(trial.usage), "token")
    yield "spent", f"{tokens}, {cost}, {_format_count(trial.tool_calls, 'tool call')}"
    if len(trial.by_model) > 1:
        yield from (("of that", describe_model_use(model, use)) for model, use in trial.by_model.items())
    if trial.extra_usage_calls:
        yield "extra", format_extra_usage_note(trial.extra_usage_calls)
    if trial.grader_calls:
        grading = "cost unknown" if trial.grader_usd is None else format_usd(trial.grader_usd)
        yield "grader", f"{pluralize(trial.grader_calls, 'call')}, {grading}"
    if trial.agent_seconds is not None:
        status = f", exit status {trial.exit_status}" * (trial.exit_status is not None)
        yield "time", f"{trial.agent_seconds:.2f} s{status}"
    if agent:
        yield "agent", f"{agent.name} {agent.version or ''}".strip() + ", not isolated" * (trial.isolated is False)
    if machine and machine.load_before is not None:
        yield "machine", f"{machine.host}, load {machine.load_before:.1f} on {_format_count(machine.cores, 'core')}"
    if trial.everything_loaded:
        yield "given", ", ".join(each.name + " (used)" * bool(each.used) for each in trial.everything_loaded)
    if trial.changes:
        files = [
            f"{f.path} " + ("(binary)" if f.added is None else f"+{f.added} -{f.removed}") for f in trial.changes.files
        ]
        yield "changed", _format_paths(files) or "nothing"
        if trial.changes.metadata:
            yield "metadata", _format_paths(list(trial.changes.metadata))


def _format_paths(names: list[str]) -> str:
    return abbreviate_list(names, _EXCERPT_LINES)


def _format_count(number: int | None, noun: str) -> str:
    return f"{noun}s unknown" if number is None else pluralize(number, noun)


def build_trial_document(details: TrialDetails, *, pilot: bool) -> Document:
    document, slot = Document(), details.slot
    place = f"  task {slot.task}, arm {slot.arm}, repeat {slot.repeat}, {format_minute(details.began)}"
    document.add_line((f"{'Pilot trial' if pilot else 'Trial'} {details.trial}", "strong"), place)
    if details.altered:
        document.add_item((f"Missing or altered since the trial: {', '.join(details.altered)}", "strong bad"))
    document.add_gap()
    document.extend(build_facts_document(iter_trial_facts(details)))
    for excerpt in details.excerpts:
        document.add_heading(excerpt.file, ("" if excerpt.whole else "  in part", "muted"))
        for line in excerpt.lines:
            document.add_line(line, indent=2)
    document.add_heading("Evidence", f"  {details.folder}")
    document.add_line((", ".join(dict.fromkeys(name.partition("/")[0] for name in details.files)), "muted"), indent=2)
    return document


def build_facts_document(facts: Iterable[tuple[str, str]]) -> Document:
    """Build the labelled facts of one trial."""
    document = Document()
    document.add_figures(((label, (text, "warning" if label == "mark" else "")) for label, text in facts), _LABEL_WIDTH)
    return document
