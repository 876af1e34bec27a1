"""`heeded catalog` on many add-ons, installed and in a plain tree, and what the disk checks add to the plain report."""

import json
import random
import sys
import tempfile
from pathlib import Path

from measure import HEEDED, Command, Row, ratio, report, side_by_side

SKILLS = 1000
_READ_ALL = (
    "import pathlib, yaml; [yaml.safe_load(p.read_text().split('---')[1]) for p in pathlib.Path().rglob('*.md')]"
)


def write_skills(root: Path, count: int) -> None:
    """About 8 kB each, with words as unevenly common as in prose."""
    chance = random.Random(1)
    words, weights = [f"word{rank}" for rank in range(5000)], [1 / (rank + 20) for rank in range(5000)]
    body = "Follow each of these steps in order, and check the result.\n" * 130
    body += "See [the guide](references/guide.md).\n```sh\npython scripts/run.py\n```\n" * 5
    for number in range(count):
        folder = root / f"skill-{number}"
        folder.mkdir(parents=True)
        description = " ".join(chance.choices(words, weights, k=40))
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {description}\n---\n{body}")


def write_setup(home: Path, scale: int) -> None:
    """Write about 50 add-ons of every kind for each unit of `scale`, in a home that is also the project."""
    claude = home / ".claude"
    write_skills(claude / "skills", 20 * scale)
    files = {claude / "CLAUDE.md": "Be brief.\n" * 60, home / ".codex/AGENTS.md": "Be brief.\n" * 60}
    for folder, count in (("commands", 8), ("agents", 6), ("rules", 4)):
        for name in (f"{folder}-{number}" for number in range(count * scale)):
            files[claude / folder / f"{name}.md"] = f"---\nname: {name}\ndescription: Does {name}.\n---\nGo on.\n"
    scripts = [claude / f"hooks/check-{number}.sh" for number in range(6 * scale)]
    groups = [{"matcher": "Edit|Write", "hooks": [{"type": "command", "command": f'sh "{each}"'}]} for each in scripts]
    servers = {f"server-{number}": {"command": "/bin/sh", "args": [str(scripts[0])]} for number in range(4 * scale)}
    projects = {f"/work/project-{number}": {"allowedTools": ["Read"] * 100} for number in range(100)}
    files |= dict.fromkeys(scripts, "exit 0\n")
    files[claude / "settings.json"] = json.dumps({"hooks": {"PostToolUse": groups}}, indent=2)
    files[home / ".claude.json"] = json.dumps({"mcpServers": servers, "projects": projects}, indent=2)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        home, tree, large = (Path(scratch, name) for name in ("home", "tree", "large"))
        write_skills(home / ".agents/skills", SKILLS)
        write_skills(tree / "skills", SKILLS)
        write_skills(large / "skills", 4 * SKILLS)
        installed, floor, loose, four_times = side_by_side(
            Command([HEEDED, "catalog"], home),
            Command([sys.executable, "-c", _READ_ALL], home),
            Command([HEEDED, "catalog", "skills"], tree),
            Command([HEEDED, "catalog", "skills"], large),
            rounds=3,
        )
        mixed, usual, bare = (Path(scratch, name) for name in ("mixed", "usual", "bare"))
        write_setup(mixed, 21)
        write_setup(usual, 1)
        for each in (usual, bare):
            (each / ".claude/projects").mkdir(parents=True)
        (every_kind,) = side_by_side(Command([HEEDED, "catalog"], mixed), rounds=3)
        reports = (Command([HEEDED], each, Path(scratch, f"{each.name}-data")) for each in (usual, bare))
        checked, unchecked = side_by_side(*reports, rounds=21)
    rows = [
        Row("1,000 installed skills", f"{installed.megabytes:.0f} MB", installed.seconds * 1000, None, " ms"),
        ratio("1,000 installed skills / loading their front matter with PyYAML", installed, floor, 5),
        ratio("4,000 / 1,000 skills in a tree", four_times, loose, 4.5),
        ratio("1,000 add-ons of every kind / the same PyYAML pass", every_kind, floor, 4),
        ratio("Report with 50 add-ons of every kind / with none", checked, unchecked, 1.5),
    ]
    return report("Catalog", rows)


if __name__ == "__main__":
    sys.exit(main())
