"""`heeded demo`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from heeded.agents.environment import Environment
from heeded.cli import COMMANDS, LazyGroup
from heeded.cli.context import Place
from heeded.evidence.errors import HeededError
from heeded.evidence.prerequisites import IS_POSIX
from heeded.views.wording import commands_within

_HOME = Path(__file__).parent.parent / "demo_home"
_OFFERED = ("report", "why", "show", "runs", "sessions", "serve")


@contextmanager
def demo_place(*, with_skills: bool = False) -> Iterator[Place]:
    """The demo has a store of its own that lasts for one command, so it never mixes with the user's history."""
    own_folder = os.environ.get("HEEDED_DATA") and Path(os.environ["HEEDED_DATA"]).expanduser()
    if own_folder:
        own_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="demo-", dir=own_folder or None) as scratch:
        click.echo("Demo: real agents, recorded against a scripted model. None of this is your history.\n", err=True)
        variables = {"CLAUDE_CONFIG_DIR": str(_HOME / "claude"), "CODEX_HOME": str(_HOME / "codex")}
        project = _project_with_skills(Path(scratch, "shop")) if with_skills else _HOME
        yield Place(Environment(_HOME, project, variables, parents=False), Path(scratch, "data"), is_demo=True)


def _project_with_skills(project: Path) -> Path:
    """The recorded skills, in each agent's folder. Shipped under those names, a user's own agents could find them."""
    shutil.copytree(_HOME / "skills", project / ".agents/skills", ignore=shutil.ignore_patterns("__pycache__"))
    # Two copies would shadow each other, which they did in no recording.
    (project / ".claude").mkdir()
    (project / ".claude/skills").symlink_to("../.agents/skills")
    return project


class _Demo(LazyGroup):
    def worded(self, error: HeededError) -> str:
        return commands_within("heeded demo", str(error))


@click.group("demo", cls=_Demo, lazy={name: COMMANDS[name] for name in _OFFERED}, default="report")
@click.pass_context
def command(context: click.Context) -> None:
    """Run a command on a small recorded history that ships with heeded, such as: heeded demo why checksum

    The text of the agents' built-in skills was taken out of it, so their descriptions and sizes mean nothing.
    """
    has_catalog = context.invoked_subcommand == "serve" and IS_POSIX  # Windows lets few users make a link.
    context.obj = context.with_resource(demo_place(with_skills=has_catalog))
