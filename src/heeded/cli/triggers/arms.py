"""The flags of `heeded triggers` that add arms."""

import functools
from typing import Any, cast, get_args

import click

from heeded.cli.context import F, stacked
from heeded.triggers.arms import Body, Variants, Wiring

_options = stacked(
    click.option("--description", "descriptions", multiple=True, metavar="TEXT", help="An arm with this description."),
    click.option(
        "--catalog-size",
        "catalog_sizes",
        multiple=True,
        type=int,
        metavar="N",
        help="An arm with so many generated skills beside it.",
    ),
    click.option(
        "--body",
        "bodies",
        multiple=True,
        type=click.Choice(get_args(Body), case_sensitive=False),
        help="An arm with the skill in one file, or split into references.",
    ),
    click.option(
        "--wiring",
        "wirings",
        multiple=True,
        type=click.Choice(get_args(Wiring), case_sensitive=False),
        help="An arm in which an instruction file names it, or a hook nudges the model.",
    ),
    click.option("--own-skills", is_flag=True, help="Put your other skills into every arm."),
)


def variant_options(command: F) -> F:
    """The command gets them as one argument, `variants`."""

    @functools.wraps(command)
    def gathered(*arguments: Any, **named: Any) -> Any:
        variants = Variants(**{field: named.pop(field) for field in Variants.__struct_fields__})
        return command(*arguments, variants=variants, **named)

    return cast(F, _options(gathered))
