"""The rows for problems of an add-on as a whole, and the remarks that reports add to any finding about an add-on."""

from heeded.reports.finding_table.rows import FindingRow, FindingWording

SHORTEN_DESCRIPTION = "shorten it, and say first when to use the skill"

ADDON_FINDINGS = {
    "never_offered": FindingRow(
        "offer",
        "derived",
        "warning",
        message="It is installed, but {agent:title} offered it in 0 of {sessions:# session} since.",
        next="see whether it arrives now: {probe}",
        meaning="History: installed, and in no catalog. It names the cause where a file or setting "
        "shows one. Without a "
        "cause, a warning only if a session that could have offered it began since.",
        fix="Fix the named cause. Or see whether it arrives now: `heeded probe --load NAME`.",
        cases={
            "known_cause": FindingWording("{cause}", "{fix}"),
            "no_session": FindingWording(
                "No {agent:title} session on record could have offered it since it was installed or edited.",
                "start a new session, or see now: {probe}",
            ),
            "grouped": FindingWording(
                "{agent:title} has never offered {count} that you installed: {names}.", "{first:why}"
            ),
        },
    ),
    "not_delivered": FindingRow(
        "offer",
        "derived",
        "warning",
        message="{reason}.",
        next="{fix}",
        meaning="An agent skips or cuts it by its own rules. In history, it was offered before. In the catalog, a "
        "warning if it is cut, if no agent gets it, or if your history or `--agent` names that agent.",
        fix="Change the file or setting that it names.",
        cases={
            "catalog": FindingWording("{reason:sentence}"),
            "file_defect": FindingWording("{cause}", "{fix} ({path})"),
            "grouped": FindingWording("{agent:title} cannot load {count} as they are now: {names}.", "{first:why}"),
        },
    ),
    "switched_off": FindingRow(
        "offer",
        "derived",
        "info",
        message="For {agent:title}, {reason}.",
        next="to have it offered, {fix}",
        meaning="A setting keeps it from an agent on purpose.",
        fix="If you want it, undo that setting.",
        cases={"catalog": FindingWording("For {agents:title}, {reason}.", "{fix}")},
    ),
    "needs_trust": FindingRow(
        "offer",
        "derived",
        "info",
        message="{reason:sentence}",
        next="{fix}",
        meaning="Catalog: it waits for your approval of the folder or the hook.",
        fix="Approve it in the agent.",
    ),
    "on_demand": FindingRow(
        "offer",
        "derived",
        "info",
        message="It lies in {root}, so {agent:title} offers it only after it has read a file in {folder}.",
        next="to have it from the start, launch the agent in {folder}, or move it to the project's own skills",
        meaning="A skill or an instruction file belongs to one part of the project, and is not in the first request.",
        fix="If it should apply everywhere, move it to the project's root, or take out its path patterns.",
        cases={
            "instructions": FindingWording(
                "{agent:title} loads it only after it has read a file in {folder}.",
                "to have it from the start, launch the agent there, or import it from the project's own instructions",
            ),
            "path_rule": FindingWording(
                "{agent:title} loads it only when it works on a file to which the rule applies.",
                "to have it from the start, put its text into the project's own instructions",
            ),
        },
    ),
    "shadowed": FindingRow(
        "offer",
        "derived",
        "warning",
        message="{agent:title} never sees the copy in {loser}: the one in {winner} has its name.",
        next="rename or remove one of the two folders",
        meaning="Another copy wins its name. History reports only a copy with other text.",
        fix="Rename or remove one of the two.",
        cases={
            "catalog": FindingWording("For {agents:title} it is shadowed by {subject}.", "{fix}"),
            "grouped": FindingWording(
                "For {agent:title}, {count} each have a second copy that it never sees: {names}.", "{first:why}"
            ),
        },
    ),
    "duplicate_name": FindingRow(
        "offer",
        "derived",
        "warning",
        message="{subject} has the same name, and another text.",
        next="rename or remove one of the two",
        meaning="Catalog: two skills share a name, and no rule picks one.",
        cases={"same_text": FindingWording("{subject} has the same name and text.")},
    ),
    "line_broken": FindingRow(
        None,
        "inferred",
        "warning",
        message="{what} was broken in {broken:,} of {judged:# session}{when}.",
        next="{step}",
        meaning="History: an agent broke a line of an instruction file or a skill. `derived` if you wrote the rule. "
        "Only `info` once a hook enforces the line, or after 30 days of later work without a break.",
        fix="Enforce it with `heeded fix NAME --enforce LINE`, or reword it. If it was misread, "
        "`heeded followed NAME --reject LINE`.",
    ),
    "read_in_part": FindingRow(
        "offer",
        "derived",
        "error",
        message="Only its first {limit:,} characters were read, which is the limit. The rest is neither checked nor "
        "counted.",
        next="shorten it",
        meaning="Catalog: a skill or instruction file reaches [the limit](limits.md#add-ons-and-settings), so its rest "
        "is neither checked nor counted.",
    ),
    "description_dropped": FindingRow(
        "offer",
        "observed",
        "warning",
        message="{agent:title} dropped its description in {hit:,} of {offered:# session}.",
        next="{fix}",
        meaning="History: the catalog had only its name. Only `info` once the latest session has it otherwise.",
        fix="Switch off unused skills, or change the agent's setting that it names.",
        cases={
            "grouped": FindingWording(
                "{agent:title} offers {count} by name only, with no description to choose by: {names}."
            )
        },
    ),
    "description_cut": FindingRow(
        "offer",
        "observed",
        "warning",
        message="{agent:title} cut its description in {hit:,} of {offered:# session}.",
        next=SHORTEN_DESCRIPTION,
        meaning="Only a part of its description was sent, or will be. In history, only `info` once the latest session "
        "has it otherwise.",
        cases={
            "catalog": FindingWording("{agents:title} will cut its description at {limit:,} of {size:,} characters."),
            "grouped": FindingWording("{agent:title} cuts the descriptions of {count}: {names}.", "{first:why}"),
        },
    ),
    "description_lost": FindingRow(
        "offer",
        "derived",
        "warning",
        message="{cause}",
        next="{fix} ({path})",
        meaning="History: the agent lists it, and cannot read its description.",
        fix="Fix the [fault in its file](#of-a-skills-file).",
        cases={
            "grouped": FindingWording(
                "{agent:title} lists {count} with no description of yours: {names}.", "{first:why}"
            )
        },
    ),
    "over_budget": FindingRow(
        "offer",
        "derived",
        "warning",
        message="{agents:title}'s catalog needs about {size:,} characters for {skills:,} skills, and its budget is "
        "{limit:,}, so entries lose text. This entry is the largest.",
        next="{fix}",
        meaning="Catalog: the whole catalog is over an agent's limit. It is put on the largest entry.",
        fix="Switch off what `heeded catalog --unused` lists, or shorten descriptions.",
        cases={
            "if_installed": FindingWording(
                "{agents:title}'s catalog would need about {size:,} characters for {skills:,} skills, and its "
                "budget is {limit:,}, so entries lose text. This entry is the largest."
            )
        },
    ),
    "unfitting_description": FindingRow(
        "activation",
        "derived",
        "error",
        message="Its description does not fit its own cases: it shares telling words with {fitting:,} of the "
        "{cases:,} that should load it.",
        next="say in its description what those cases ask for, or bring the cases up to date",
        meaning="The description, without the name, shares telling words with at most a fifth of the skill's own "
        "trigger cases or evals. It fails `catalog --check` and `probe --check`. It is only a note if the description "
        "still agrees with the name or the body, since the cases may be in other words. Without cases, it is a warning "
        "if the description shares no telling word with the name or a body of some length.",
        cases={
            "body": FindingWording(
                "Its description shares no telling word with its name or its body.",
                "say in its description what the skill does and when to use it",
            )
        },
    ),
    "overlapping_description": FindingRow(
        "activation",
        "inferred",
        "info",
        message="Its description may compete with that of {rival}: both speak of {words:list}.",
        next="say in each description what sets it apart, or merge the two",
        meaning="Two descriptions share their distinctive words: a weighted cosine from 0.35. "
        "Always an `inferred` note: it misses synonyms, and was not measured against a model's choices.",
    ),
    "never_loaded": FindingRow(
        "activation",
        "derived",
        "warning",
        message="It was offered in {offered:# session} and never loaded.",
        next="make its description say when to use it, or see what removing it saves: heeded catalog --unused",
        meaning="Offered in 10 sessions or more and never used. An agent's built-in skills are "
        "exempt. Only `info` once "
        "it is switched off or removed.",
        fix="Make its description say when to use it, or [switch it "
        "off](../troubleshooting.md#switch-off-unused-skills).",
        cases={
            "server": FindingWording("It was offered in {offered:# session} and never called."),
            "subagent": FindingWording("It was offered in {offered:# session} and never given a task."),
            "catalog": FindingWording(
                "{cause}", "say in its description when to use it, or switch it off: heeded catalog --unused"
            ),
            "grouped": FindingWording(
                "{count} were offered often but never used.",
                "see where they are, and what each cost: heeded catalog --unused",
            ),
        },
    ),
    "missing_reference": FindingRow(
        "resources",
        "derived",
        "warning",
        message="It refers to {subject}, which is not there.",
        next="add the file to the skill's folder, or correct the path",
        meaning="Catalog: a link, or a path below `scripts/`, `references/` or `assets/`, leads nowhere. Examples, "
        "outputs, addresses and placeholders do not count. A bare path is a warning only if the model is told to "
        "read or run it, or the skill has that subfolder, and no sibling skill, package or plugin that the text names "
        "has the file. Otherwise it is an `inferred` note.",
    ),
    "failing_since_version": FindingRow(
        None,
        "derived",
        "error",
        message="Its failures began with version {subject:version}: {failed} of {runs:# run} broke, against 0 of "
        "{earlier_runs} with version {earlier:version}.",
        next="{run:show}",
        meaning="History: at least two runs of the newest version failed, and at least half of them; none of the "
        "version before did.",
        fix="Open the first run that failed, and review that edit.",
    ),
    "mcp_connect_failed": FindingRow(
        "offer",
        "observed",
        "error",
        message="It failed to connect in {failed:,} of {sessions:# session}.",
        next="start the server's command by hand, or sign in to it again",
        meaning="History: the server did not connect. Only `info` once it has connected since, the failure is long "
        "past, or the server is gone.",
    ),
    "hook_failed": FindingRow(
        "execution",
        "observed",
        "error",
        message="It failed in {failed:,} of {fired:# recorded firing}.",
        next="read its output at {source}:{line}",
        meaning="History: the hook exited with an error. One that blocks on purpose has not failed. Only `info` if its "
        "last five sessions had no failure, the failure is long past, or the hook is gone.",
        fix="Read its output at the cited line.",
        cases={
            "exit_code": FindingWording(
                "It failed in {failed:,} of {fired:# recorded firing}, last with exit code {exit_code}."
            )
        },
    ),
}

NEVER_CHOSEN_FINDINGS = {
    "not_installed": FindingRow(
        "offer",
        "derived",
        "info",
        message="{reader:title} does not look for skills in {parent}.",
        next="{command}",
        meaning="An agent that you use does not look where it lies, or it does not have the form of a skill.",
        fix="Run the printed command, which links or moves it.",
        cases={
            "renamed": FindingWording(
                "The skill in {path} goes by its name: line, which says {name}.", "heeded why -- {name:quote}"
            ),
            "no_file": FindingWording("{path} holds no SKILL.md.", "write {entry}/SKILL.md"),
        },
    ),
    "other_name": FindingRow(
        "offer",
        "derived",
        "info",
        message="{agent:title} calls it {name}, as its folder and its name: line differ.",
        next="{name:why}",
        meaning="The agent knows it by another name, or an installed name is close to the one that was called.",
        fix="Use that name.",
        cases={"close": FindingWording("No skill here has this name, which is close to {name}.")},
    ),
    "thin_description": FindingRow(
        "activation",
        "inferred",
        "info",
        message="Its description says next to nothing, and the model chooses by it.",
        next="say in its description what it does and when to use it, in the words that you would ask with",
        meaning="Its description has under three words that are not filler. A longer vague one passes.",
    ),
}

REMARKS = {
    "recurring": FindingWording("{message:clause} in {count} of {runs:# run}.", "{run:show}"),
    "recurring_lately": FindingWording("{message:clause} in {count} of the last {runs:# run}.", "{run:show}"),
    "recurring_cause": FindingWording("{message} That was so in {count} of {runs:# recent run}."),
    "not_in_latest": FindingWording("{message:clause}, not in the latest."),
    "stale": FindingWording("{message} That was on {day:%Y-%m-%d}."),
    "other_calls_work": FindingWording("{message} Other calls to the server worked."),
    "removed_since": FindingWording("{message} It is no longer installed here."),
    "switched_off_since": FindingWording("{message} It has been switched off since."),
    "disabled": FindingWording(
        "{message} It has been switched off or removed since.", "see what is left: heeded catalog --unused"
    ),
    "refused": FindingWording("{message} {reader:title} does not load such a skill."),
    "no_description": FindingWording("{message} {reader:title} lists it with no description of yours."),
    "will_refuse": FindingWording("{message} {readers:title} will not load it."),
    "will_lose_description": FindingWording("{message} {readers:title} will load it with no description of yours."),
    "offered_anyway": FindingWording("{message} It was offered all the same, but other agents may leave it out."),
    "may_be_left_out": FindingWording("{message} An agent may leave the skill out."),
    "for_another_agent": FindingWording(next="to have it there: {next}"),
    "side_effect": FindingWording("It fails with another entry: {message}"),
    "with_others": FindingWording("{message} That also affects {others}."),
    "repairable": FindingWording(next="{next}. To have that done: {name:fix}"),
    "enforced": FindingWording("{message} A hook enforces it now."),
    "never_kept": FindingWording("{message} It was never kept, so see how it was read: {step}"),
    "more_lines": FindingWording("{message} Breaks were also found on {count:# other line}."),
    "unused_cost": FindingWording("{message:clause}, and cost {cost}."),
    "addon_cost": FindingWording("{message} The {noun} cost {cost} in all."),
    "naming": FindingWording("{message:clause}: {names}."),
    "switchable": FindingWording(next="heeded fix --unused"),
    "labelled": FindingWording("{label}: {message}"),
}
"""Additions to a finding that already has its text, which `{message}` and `{next}` stand for."""
