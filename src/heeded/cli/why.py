"""`heeded why`: everything known about one add-on."""

from pathlib import Path
from typing import Any

import click

from heeded.cli.context import build_filter_options, complete_addon, open_history
from heeded.cli.options import json_option, study_option
from heeded.cli.output import print_answer
from heeded.reports.addons.documents import build_why_document
from heeded.reports.addons.why import explain_addons_by_name
from heeded.reports.filters import parse_filters


@click.command("why")
@click.argument("name", shell_complete=complete_addon)
@build_filter_options("addon")
@study_option
@json_option
def why_command(name: str, study: Path | None, as_json: bool, **given: Any) -> None:
    """Show everything known about the add-on NAME. An instruction file can also be given by its path."""
    filters = parse_filters(**given)
    with open_history(study=study) as (place, store, _):
        answers = explain_addons_by_name(store, place.environment, filters, name)
    print_answer(as_json, answers, lambda: build_why_document(answers, study), place)
