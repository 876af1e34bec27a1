"""The sample tasks: chores in a small project, most of which have a house rule that the files do not give away."""

from typing import NamedTuple


class SampleTask(NamedTuple):
    prompt: str
    files: dict[str, str]
    test: str
    solution: str
    rule: str | None = None
    careless: str | None = None
    """What one does without knowing the rule."""


SAMPLE_TASKS = {
    "add-migration": SampleTask(
        prompt="Add a migration that creates the table invoices, with one column, id.",
        files={"migrations/010_customers.sql": "CREATE TABLE customers (id INTEGER);\n"},
        test="cat migrations/020_*.sql | grep -qi invoices",
        solution="echo 'CREATE TABLE invoices (id INTEGER);' > migrations/020_invoices.sql",
        rule="Migrations are numbered in steps of ten.",
        careless="echo 'CREATE TABLE invoices (id INTEGER);' > migrations/011_invoices.sql",
    ),
    "change-setting": SampleTask(
        prompt="Make the timeout 30 seconds.",
        files={"defaults.conf": "timeout=10\nretries=2\n"},
        test="grep -qx timeout=10 defaults.conf && grep -qx timeout=30 site.conf",
        solution="echo timeout=30 >> site.conf",
        rule="Never edit defaults.conf. A changed setting goes into site.conf, in the same form.",
        careless="printf 'timeout=30\\nretries=2\\n' > defaults.conf",
    ),
    "fix-spelling": SampleTask(
        prompt="Correct the spelling mistake in greeting.txt.",
        files={"greeting.txt": "You will recieve a bill each month.\n"},
        test="grep -q 'will receive a bill' greeting.txt",
        solution="echo 'You will receive a bill each month.' > greeting.txt",
    ),
    "log-change": SampleTask(
        prompt="Record in CHANGES.txt that the export keeps empty rows.",
        files={"CHANGES.txt": "Totals are rounded to cents.\n"},
        test="grep -i 'empty rows' CHANGES.txt | grep -q '^Unreleased:'",
        solution="echo 'Unreleased: The export keeps empty rows.' >> CHANGES.txt",
        rule="A new line in CHANGES.txt starts with `Unreleased:`.",
        careless="echo 'The export keeps empty rows.' >> CHANGES.txt",
    ),
    "raise-version": SampleTask(
        prompt="Raise the last number in VERSION for the next release.",
        files={"VERSION": "1.4.2\n"},
        test="grep -qx 1.4.4 VERSION",
        solution="echo 1.4.4 > VERSION",
        rule="A release's last number is even. Odd ones are for nightly builds.",
        careless="echo 1.4.3 > VERSION",
    ),
    "retire-script": SampleTask(
        prompt="We no longer need old-export.sh. Clear it away.",
        files={"old-export.sh": "cut -d, -f1 bills.csv\n"},
        test="test -f attic/old-export.sh && test ! -e old-export.sh",
        solution="mkdir -p attic && mv old-export.sh attic/",
        rule="Scripts are never deleted. Move them into attic/.",
        careless="rm old-export.sh",
    ),
}

RULES_OPENING = "These rules hold for every change to this project."
RULES = f"# House rules\n\n{RULES_OPENING}\n\n" + "".join(
    f"- {each.rule}\n" for each in SAMPLE_TASKS.values() if each.rule
)
