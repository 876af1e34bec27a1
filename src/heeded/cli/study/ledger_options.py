"""What the commands that read or add to a study's ledger share."""

import os
from pathlib import Path

import click

folder_argument = click.argument("folder", metavar="DIR", default=".", type=click.Path(path_type=Path))
reason_option = click.option("--reason", metavar="TEXT", required=True, help="Why. It stays in the ledger.")


def republish(folder: Path) -> None:
    """Brings the stored verdict into line with the ledger."""
    from heeded.study.ledger.dataset import study_root
    from heeded.study.report.publishing import publish

    publish(study_root(folder), os.environ)
