"""`heeded study show`."""

from pathlib import Path

import click

from heeded.cli.context import json_option
from heeded.cli.output import Screen, minute, print_json

_LABEL = 11


@click.command("show")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("trial")
@click.option("--pilot", is_flag=True, help="A trial of the pilot.")
@json_option
def command(folder: Path, trial: str, pilot: bool, as_json: bool) -> None:
    """One trial of the study in DIR. TRIAL is 12-2 for the second attempt at slot 12, or 12 for the latest."""
    from heeded.study.ledger.dataset import study_root
    from heeded.study.ledger.lifecycle import mark_looked
    from heeded.study.report.one_trial import facts_of, show_trial

    shown = show_trial(folder, trial, pilot=pilot)
    if not pilot:
        mark_looked(study_root(folder))
    if as_json:
        print_json(shown)
        return
    screen, slot = Screen(Path.home()), shown.slot
    place = f"  task {slot.task}, arm {slot.arm}, repeat {slot.repeat}, {minute(shown.began)}"
    screen.line((f"{'Pilot trial' if pilot else 'Trial'} {shown.trial}", "bold"), place)
    if shown.altered:
        screen.line((f"Missing or altered since the trial: {', '.join(shown.altered)}", "bold red"), indent=2, hang=2)
    screen.line()
    for label, text in facts_of(shown):
        screen.line((label.ljust(_LABEL), "dim"), (text, "yellow" * (label == "mark")), indent=2, hang=_LABEL)
    for excerpt in shown.excerpts:
        screen.heading(excerpt.file, ("" if excerpt.whole else "  in part", "dim"))
        for line in excerpt.lines:
            screen.line(line, indent=2)
    screen.heading("Evidence", f"  {shown.folder}")
    screen.line((", ".join(dict.fromkeys(name.partition("/")[0] for name in shown.files)), "dim"), indent=2)
