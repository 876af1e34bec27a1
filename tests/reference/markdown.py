"""Markdown formatting that the generated pages share."""

from collections.abc import Iterable, Sequence


def format_page(title: str, parts: Iterable[str]) -> str:
    """Join the non-empty parts as paragraphs, below the title and a note that the page is generated."""
    opening = [f"# {title}", "`make docs` generates this page from the code."]
    return "\n\n".join(part.strip() for part in [*opening, *parts] if part) + "\n"


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return an empty string if there are no rows."""
    lines = [_format_row(row) for row in rows]
    return "\n".join([_format_row(headers), "|---" * len(headers) + "|", *lines]) if lines else ""


def _format_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
