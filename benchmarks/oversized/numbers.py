"""Numbers and text on the command line."""

from support import Claude, install_skill

from oversized.bench import Bench, case, written
from oversized.history import ANALYZE, repository
from oversized.studies import study, triggers

_ABSURD = 10**30
_RATE = ("--baseline", 0.5, "--effect", 0.2, "--min-effect", 0.1)
_ROWS = "task,arm,passed\n" + "".join(f"t{n},{arm},{n % 2}\n" for n in range(8) for arm in ("on", "off"))


@case("`power --tasks`, `--repeats`, `--arms`", "one more of each")
def _(at: Bench) -> None:
    for option, most in zip(("--tasks", "--repeats", "--arms"), at.values, strict=True):
        at.refuses("power", "--tasks", 10, "--repeats", 2, *_RATE, option, most + 1, saying=str(most))


@case("Simulated trials an arm, for an amount", "five million")
def _(at: Bench) -> None:
    amount = ("--mean", 10, "--sd", 2, "--effect", 0.2, "--min-effect", 0.1)
    at.refuses("power", "--tasks", 5000, "--repeats", 1000, *amount, saying="50,000 trials")


@case("Arms in `analyze`", "one more")
def _(at: Bench) -> None:
    rows = _ROWS + "".join(f"t0,arm{number},1\n" for number in range(at.past - 2))
    at.refuses("analyze", written(at.folder / "rows.csv", rows), *ANALYZE, saying="100 arms")


@case("`--jobs`", "one more")
def _(at: Bench) -> None:
    at.refuses("study", "run", study(at), "--jobs", at.past, saying="256")
    at.refuses(*triggers(at), "--jobs", at.past, saying="256")


@case("`privacy retain`", "one day more")
def _(at: Bench) -> None:
    at.refuses("privacy", "retain", f"{at.past}d", saying="36500")


@case("The text of `claim`", "one character more")
def _(at: Bench) -> None:
    at.refuses("claim", "a" * at.past, "--kind", "effect", "--addon", "pdf", saying="4,000 characters")


@case("The text of `advisor ask`", "one character more")
def _(at: Bench) -> None:
    at.refuses("advisor", "ask", "a" * at.past, saying="100,000 characters")


@case("`advisor outcome --evidence`, `--judge`, `--artifact`", "one more of each")
def _(at: Bench) -> None:
    install_skill(at.home / ".claude/skills", "pdf")
    outcome = ("advisor", "outcome", at.answer("advisor", "ask", "Use pdf")["id"], "pdf", "--useful", "--evidence")
    evidence, judge, artifact = (value + 1 for value in at.values)
    at.refuses(*outcome, "a" * evidence, saying="2,000 characters")
    at.refuses(*outcome, "It worked.", "--judge", "a" * judge, saying="100 characters")
    at.refuses(*outcome, "It worked.", "--artifact", written(at.folder / "artifact", size=artifact), saying="256 MiB")


@case("An observer's report", "one byte more")
def _(at: Bench) -> None:
    report = written(at.folder / "report.json", size=at.past)
    written(at.data / "settings.toml", f'[observers.audit]\nreport = "{report}"\nidentity = ["id"]\ncadence = "daily"')
    at.run("advisor", "tick", statuses=(0, 1, 2), saying="8 MiB")


def _absurd(*command: object) -> None:
    @case("Any other number", " ".join(map(str, command)))
    def _(at: Bench) -> None:
        Claude().prompt().use("pdf").reply().write(at.home)
        install_skill(at.home / ".claude/skills", "pdf")
        written(at.project / "rows.csv", _ROWS)
        repository(at)
        at.run(*command, statuses=(0, 1, 2))


for _listing in (
    "runs",
    "sessions",
    "audit",
    "missed pdf",
    "scan --log",
    "outcome list",
    "advisor log",
    "advisor review",
):
    _absurd(*_listing.split(), "--limit", _ABSURD)
_absurd("advisor", "ask", "Use pdf", "--limit", _ABSURD)
_absurd("runs", "--since", f"{_ABSURD}d")
_absurd("analyze", "rows.csv", *ANALYZE, "--k", _ABSURD)
_absurd("power", "--tasks", 10, "--repeats", 2, *_RATE, "--seed", _ABSURD)
_absurd("power", "--tasks", 10, "--repeats", 2, *_RATE, "--strata", _ABSURD)
_absurd("power", "--mean", 1e300, "--sd", 1e300, "--repeats", 3)
_absurd("study", "tasks", ".", "--out", "../out", "--test-command", "true", "--sample", _ABSURD, "--timeout", 1e300)


@case("Any other number", "a study's seed and time limit")
def _(at: Bench) -> None:
    root = study(at, seed=_ABSURD, files={"tasks/t1/task.toml": "verifier_timeout = 1e300\nagent_timeout = 1e300\n"})
    at.run("study", "register", root, statuses=(0, 2))
    at.run("study", "run", root, statuses=(0, 2))
