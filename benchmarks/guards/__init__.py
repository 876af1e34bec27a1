"""The guards against the traps in docs/study-validity.md."""

from importlib import import_module
from pathlib import Path

from guards.guard import Guard


def all_guards() -> list[Guard]:
    lists = sorted(Path(__file__).parent.glob("traps_*.py"))
    return [guard for path in lists for guard in import_module(f"guards.{path.stem}").GUARDS]
