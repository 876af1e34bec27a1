"""Studies, their tasks, and trigger runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from support import install_skill
from support.studies import shell_agent, write_study

from oversized.addons import LONG_KEY
from oversized.bench import HUGE, Bench, case, expect, link, pipe, written

_CASE = '[[case]]\nprompt = "Fill in form {}"\nexpect = "should"\n'
_FOLDER = "A task's or add-on's folder"


def study(at: Bench, **keys: Any) -> Path:
    return write_study(at.folder / "study", tasks=1, **keys)


def _check(limit: str, fed: str, saying: str, make: Callable[[Bench], object], quick: bool = False) -> None:
    @case(limit, fed, quick=quick)
    def _(at: Bench) -> None:
        make(at)
        at.refuses("study", "check", at.folder / "study", saying=saying)


def _skill_in_study(at: Bench) -> Path:
    root = study(at, arms={"control": {}, "treatment": {"add": ["addons/pdf"]}})
    install_skill(root / "addons", "pdf")
    return root / "addons/pdf"


def _many_files(at: Bench) -> None:
    """Links make one folder count many times."""
    skill = _skill_in_study(at)
    for number in range(500):
        written(at.folder / f"files/{number}")
    for number in range(at.values[1] // 500):
        link(skill / str(number), str(at.folder / "files"))


_TEXTS = "`study.toml`, `task.toml`, `instruction.md`"
for _name in ("study.toml", "tasks/t1/task.toml", "tasks/t1/instruction.md"):
    _check(_TEXTS, f"{_name}, one byte more", "1 MiB", lambda at, name=_name: written(study(at) / name, size=at.past))
_check(_TEXTS, "a pipe", "not a plain file", lambda at: pipe(study(at) / "study.toml"))
_check(_TEXTS, "100,000 levels", "not valid TOML", lambda at: written(study(at) / "study.toml", "a = " + "[" * 10**5))
_check("A dotted key in TOML", "400,000 parts", "50 parts", lambda at: written(study(at) / "study.toml", LONG_KEY))
_check(
    "A model's script", "one byte more", "8 MiB", lambda at: written(study(at, steps=[]) / "model.toml", size=at.past)
)
_check("Arms of a study", "one more", "50 arms", lambda at: study(at, arms={f"a{n}": {} for n in range(at.past)}))
_check("Trials of a study, or of an arm of `triggers`", "10^18 repeats", "99,999", lambda at: study(at, repeats=10**18))
_check(
    "Generated skills in an arm",
    "one more",
    "0 to 2000",
    lambda at: study(at, arms={"control": {}, "treatment": {"distractors": at.past}}),
)
_check(_FOLDER, "a sparse terabyte", "16 GiB", lambda at: written(study(at) / "tasks/t1/workspace/a", size=HUGE), True)
_check(_FOLDER, "one file more", "200,000 files", _many_files)


@case("Tasks of a study", "one more")
def _(at: Bench) -> None:
    root = study(at)
    for number in range(at.values[0]):
        (root / f"tasks/more-{number}").mkdir()
    at.refuses("study", "check", root, saying="10,000 tasks")


def _deep(folder: Path, levels: int) -> None:
    (folder / ("a/" * (levels + 1))).mkdir(parents=True)


def _fails_check(limit: str, fed: str, saying: str, make: Callable[[Bench], object]) -> None:
    """Found while the check is under way, it may be one of the check's failed items."""

    @case(limit, fed)
    def _(at: Bench) -> None:
        make(at)
        at.run("study", "check", at.folder / "study", statuses=(1, 2), saying=saying)


_TEXT = "An add-on's text, a task's script or patch"
_fails_check(_FOLDER, "a device in a skill", "not a plain file", lambda at: link(_skill_in_study(at) / "data"))
_fails_check(_FOLDER, "a device in tests", "not a plain file", lambda at: link(study(at) / "tasks/t1/tests/data"))
_fails_check(
    _FOLDER, "two loops", "link back", lambda at: [link(s / n, ".") for s in [_skill_in_study(at)] for n in "ab"]
)
_fails_check(_FOLDER, "one folder deeper", "100 deep", lambda at: _deep(study(at) / "tasks/t1/workspace", at.values[2]))
_fails_check(_TEXT, "an add-on", "64 MiB", lambda at: written(study(at) / "addons/AGENTS.md", size=at.past))
_fails_check(_TEXT, "a script", "64 MiB", lambda at: written(study(at) / "tasks/t1/tests/test.sh", size=at.past))


@case("An add-on for `study init`", "one byte more, and a device")
def _(at: Bench) -> None:
    install_skill(at.folder, "pdf")
    file = written(at.folder / "pdf/data", size=at.past)
    at.refuses("study", "init", at.folder / "study", "--addon", file.parent, saying="256 MiB")
    at.refuses("study", "init", at.folder / "study", "--addon", link(file).parent, saying="not a plain file")


def triggers(at: Bench, cases: int = 1) -> list[object]:
    """No agent is installed here, so a run that is not refused ends before any call."""
    if not (at.folder / "pdf").exists():
        install_skill(at.folder, "pdf")
    file = written(at.folder / "cases.toml", "".join(map(_CASE.format, range(cases))))
    script = written(at.folder / "model.toml", '[[step]]\nsay = "Hello."\n')
    return ["triggers", at.folder / "pdf", "--cases", file, "--agent", "codex", "--script", script]


@case("Trigger cases", "one more of each")
def _(at: Bench) -> None:
    at.refuses(*(command := triggers(at, at.values[1] + 1)), saying="10,000 cases")
    written(at.folder / "cases.toml", size=at.past)
    at.refuses(*command, saying="4 MiB")


@case("The skill that `triggers` measures", "one byte more")
def _(at: Bench) -> None:
    written(at.folder / "pdf/SKILL.md", size=at.past)
    at.refuses(*triggers(at), saying="1 MiB")


@case("Trials of a study, or of an arm of `triggers`", "--repeats, one more")
def _(at: Bench) -> None:
    at.refuses(*triggers(at), "--repeats", at.past, saying="99,999")


@case("Generated skills in an arm", "--catalog-size, one more")
def _(at: Bench) -> None:
    at.refuses(*triggers(at), "--catalog-size", at.past, saying="2,000")


@case("Output of a program in the sandbox", "256 MiB from an agent")
def _(at: Bench) -> None:
    root = study(at, agent=shell_agent(f"head -c {2**28} /dev/zero"))
    at.run("study", "register", root)
    at.run("study", "run", root, "--jobs", 1)
    largest = max(path.stat().st_size for path in root.rglob("*") if path.is_file())
    expect(at.values[0] // 2 < largest < at.values[0] + 1024, f"it kept {largest:,} bytes")


@case("What a trial adds to its workspace", "sparse files, one more than fit")
def _(at: Bench) -> None:
    names = " ".join(f"out{number}" for number in range(at.past // 2**27 + 1))
    root = study(at, agent=shell_agent(f"truncate -s {2**27} {names}"))
    at.run("study", "register", root)
    at.run("study", "run", root, "--jobs", 1, statuses=(0, 1, 2), saying="1 GiB")


@case("A study's ledger, registration or record of a trial", "one byte more of each")
def _(at: Bench) -> None:
    root = study(at)
    at.run("study", "register", root)
    at.run("study", "run", root, "--jobs", 1)
    trial = next(root.glob("trials/*/trial.json"))
    for record in (trial, root / "registration.json", root / "ledger.jsonl"):
        record.unlink()
        written(record, size=at.past)
        at.run("study", "verify", root, statuses=(1, 2), saying="are missing" if record == trial else "256 MiB")
