"""`heeded study`. `COMMANDS` lists its commands with their modules. Start with `run.py`."""

from heeded.cli import LazyCommand, LazyGroup

COMMANDS = {
    "init": LazyCommand("study.init", "Create a study, with your own tasks or with samples. Free."),
    "demo": LazyCommand("study.demo", "Run a whole study with a scripted model. Needs no key."),
    "tasks": LazyCommand("study.tasks", "Build tasks from a repository's history. Free."),
    "import": LazyCommand("study.tasks", "Make tasks from skill-creator evals, plugin evals or Harbor tasks."),
    "export": LazyCommand("study.tasks", "Write tasks as Harbor tasks."),
    "check": LazyCommand("study.run", "Find what would invalidate the study, before you spend. Free."),
    "pilot": LazyCommand("study.run", "Run trials to estimate power and cost. They never count."),
    "register": LazyCommand("study.run", "Check the plan, then freeze it."),
    "run": LazyCommand("study.run", "Run the registered trials, or resume them."),
    "report": LazyCommand("study.report", "Show the verdict, and the evidence behind it."),
    "show": LazyCommand("study.report", "Show one trial."),
    "status": LazyCommand("study.ledger", "Show the study's progress, without its results."),
    "verify": LazyCommand("study.ledger", "Check that the study's files match its ledger."),
    "amend": LazyCommand("study.ledger", "Record a deviation: a higher budget, or a note."),
    "reclassify": LazyCommand("study.ledger", "Change how a trial's ending is classified, with a reason."),
    "invalidate": LazyCommand("study.ledger", "End the study for good, with a reason."),
}

study_command = LazyGroup(
    "study",
    help="Does an add-on help? Run a controlled study with real agents.",
    lazy=COMMANDS,
    copying=("init", "demo", "tasks", "check", "pilot", "register", "run"),
)
