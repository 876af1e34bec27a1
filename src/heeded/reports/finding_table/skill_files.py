"""The rows for a SKILL.md that violates the specification or defeats an agent's parser.

A severity here applies when no agent refuses the skill.
"""

from heeded.reports.finding_table.addons import SHORTEN_DESCRIPTION
from heeded.reports.finding_table.rows import FindingRow, FindingWording

SKILL_FILE_FINDINGS = {
    "file_name_case": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its file is named {subject}, which only a disk that ignores case finds.",
        next="rename it to SKILL.md",
        meaning="`skill.md` in place of `SKILL.md`. None of the five agents loads it, where the disk tells case apart.",
    ),
    "not_utf8": FindingRow(
        "offer",
        "derived",
        "warning",
        message="It is not UTF-8 text.",
        next="save the file as UTF-8",
        meaning="It has another encoding. Codex does not load it.",
    ),
    "byte_order_mark": FindingRow(
        "offer",
        "derived",
        "info",
        message="It begins with a byte order mark.",
        next="save the file as UTF-8 without BOM",
        meaning="It begins with one. Codex does not load it.",
    ),
    "no_front_matter": FindingRow(
        "offer",
        "derived",
        "warning",
        message="It has no front matter.",
        next="begin the file with ---, a name: line, a description: line and ---",
        meaning="None, not on line 1, or never closed. Only Claude Code loads it.",
        fix="Begin with `---`, the fields, and `---`.",
        cases={
            "late": FindingWording(
                "Its front matter does not start on line 1.", "remove what stands above the first ---"
            ),
            "unclosed": FindingWording("Its front matter is never closed.", "put a line of --- below the last field"),
        },
    ),
    "invalid_front_matter": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its front matter is not valid YAML ({subject}).",
        next="check the indentation, and put quotes around a value that holds a colon, a quote or a bracket",
        meaning="Strict YAML refuses it. heeded recovers the fields; an agent may not. A colon in an unquoted value "
        "stops Copilot CLI; a value that opens with a bracket or backtick stops OpenCode too; other faults stop "
        "Codex too.",
        cases={
            "installed": FindingWording(
                "Its front matter is not valid YAML ({fault}).",
                "fix {path}:{line}; a value that holds a colon or a quote needs quotes around it",
            ),
            "grouped": FindingWording("The front matter of {count} is not valid YAML: {names}.", "{first:why}"),
        },
    ),
    "invisible_character": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its front matter is not valid YAML, and holds the invisible character {subject}.",
        next="type that line again, with plain spaces",
        meaning="A no-break space, a tab or a control character breaks the YAML. Codex, OpenCode "
        "and Copilot CLI do not "
        "load it.",
    ),
    "repeated_key": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its front matter sets {subject} twice.",
        next="remove one of the two",
        meaning="A field is set twice. Codex, OpenCode and Copilot CLI do not load it.",
    ),
    "no_name": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its front matter has no name.",
        next="add the line name: {subject}",
        meaning="It has no `name` field. OpenCode and Gemini CLI do not load it.",
        fix="Add the folder's name.",
    ),
    "long_name": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its name has {subject} characters, and the limit is {limit}.",
        next="shorten the name",
        meaning="Over 64 characters. Codex and Copilot CLI do not load it.",
    ),
    "invalid_name": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its name, {subject}, breaks the specification.",
        next="use lowercase letters, digits and single hyphens",
        meaning="Not lowercase letters, digits and single hyphens. With most other signs, Copilot "
        "CLI does not load it.",
    ),
    "name_not_ascii": FindingRow(
        "offer",
        "derived",
        "info",
        message="Its name, {subject}, has letters outside ASCII.",
        next="use a to z, digits and single hyphens",
        meaning="It has letters outside ASCII. Copilot CLI does not load it.",
    ),
    "name_differs_from_folder": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its name, {subject}, is not its folder's, and agents differ on which one they use.",
        next="rename the folder or the skill, so that they match",
        meaning="Agents differ on which of the two they use. All load it.",
    ),
    "no_description": FindingRow(
        "offer",
        "derived",
        "warning",
        message="It has no description.",
        next="add a description: line that says what it does and when to use it",
        meaning="It has no `description` field, or an empty one. Codex and Gemini CLI do not load it.",
    ),
    "description_not_text": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its description reads as a list or a map.",
        next="put quotes around the description",
        meaning="It reads as a list or a map. Codex, OpenCode and Copilot CLI do not load it.",
    ),
    "long_description": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its description has {subject} characters, and the limit is {limit:,}.",
        next=SHORTEN_DESCRIPTION,
        meaning="Over 1,024 characters. Copilot CLI does not load it.",
    ),
    "description_has_comment": FindingRow(
        "offer",
        "derived",
        "warning",
        message="Its description ends before {subject}, since YAML takes the rest of the line as a comment.",
        next="put quotes around the description",
        meaning="An unquoted description holds a word that starts with `#`.",
    ),
    "extra_fields": FindingRow(
        "offer",
        "derived",
        "info",
        message="It has fields outside the specification, which some agents use and the rest ignore: {subject}.",
        next="check their spelling; a strict validator accepts them only below metadata",
        meaning="It has fields outside the specification. All agents load it.",
    ),
    "invalid_field": FindingRow(
        "offer",
        "derived",
        "info",
        message="By the specification, {subject}.",
        next="rewrite the field in that form",
        meaning="`compatibility`, `metadata` or `allowed-tools` has the wrong form. All agents load it.",
        fix="Rewrite it as the message says.",
    ),
    "long_body": FindingRow(
        "instructions",
        "derived",
        "info",
        message="It has {subject} lines, and the specification advises under {limit}.",
        next="move the detail into files that SKILL.md links to",
        meaning="Over the 500 lines that the specification advises. All agents load it.",
    ),
}
