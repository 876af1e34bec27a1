"""The rows for what the history shows: problems of one run, likely missed turns, and contradictions in the store."""

from heeded.reports.finding_table.rows import FindingRow, FindingWording

_ALLOW_IT = "allow {subject} in the agent's permissions, if it should run"
_RESCAN = "move store.sqlite aside, so that the next scan reads the remaining sources from the start"

RUN_FINDINGS = {
    "unknown_skill": FindingRow(
        "activation",
        "observed",
        "error",
        message="The agent knew no skill by that name.",
        next="check the name, and where it is installed: {addon:why}",
        meaning="The agent knew no such skill.",
        fix="Check the name, and where it is installed: `heeded why NAME`.",
    ),
    "activation_failed": FindingRow(
        "activation",
        "observed",
        "error",
        message="Loading it failed.",
        next="allow the skill in the agent's permissions, and check that its SKILL.md can be read",
        meaning="Loading failed or was denied.",
        cases={"denied": FindingWording("Loading it was denied.")},
    ),
    "inline_command_failed": FindingRow(
        "activation",
        "observed",
        "error",
        message="Loading it failed, because an inline !`command` in its text failed.",
        next="mend that command in the skill's file, or end it with `|| true`; its error follows {place}",
        meaning="The agent runs each inline command of a skill to fill in its text. One of them failed or was refused.",
        fix="Mend that command. If it was refused, name it under `allowed-tools` in the front matter.",
        cases={
            "denied": FindingWording(
                "Loading it failed, because an inline !`command` in its text was refused.",
                "simplify that command, or name it under allowed-tools in the skill's front matter; see {place}",
            )
        },
    ),
    "unknown_subagent": FindingRow(
        "activation",
        "observed",
        "error",
        message="The agent knew no subagent by that name.",
        next="check the name, and where it is defined: {addon:why}",
        meaning="The agent knew no such subagent.",
        fix="Check the name, and where it is defined: `heeded why NAME`.",
    ),
    "subagent_denied": FindingRow(
        "activation",
        "observed",
        "error",
        message="Starting it was denied.",
        next=_ALLOW_IT,
        meaning="The subagent was not allowed to start.",
        fix="Allow it in the agent's permissions, if it should run.",
    ),
    "subagent_failed": FindingRow(
        "execution",
        "observed",
        "error",
        message="The subagent ended with an error.",
        next="read the error at {place}",
        meaning="The call to a subagent ended with an error. If it never started, the stage is activation.",
        fix="Read the error at the cited line.",
    ),
    "instructions_not_loaded": FindingRow(
        "instructions",
        "derived",
        "error",
        message="{subject} was used without loading SKILL.md.",
        next="make its description say when to load it, or type its name: {addon:why}",
        meaning="Its files were used, and `SKILL.md` was never in that actor's context.",
        fix="Make its description say when to load it, or type its name.",
    ),
    "missing_resource": FindingRow(
        "resources",
        "observed",
        "error",
        message="{subject} was not found.",
        next="add {subject} to the skill's folder, or correct the path in SKILL.md",
        meaning="A file was not found. For a script, the stage is execution.",
        fix="Add it to the skill's folder, or correct the path in `SKILL.md`.",
    ),
    "read_failed": FindingRow(
        "resources",
        "observed",
        "error",
        message="{subject} could not be read.",
        next="check that the agent may read {subject}",
        meaning="A file could not be read.",
        fix="Let the agent read it.",
    ),
    "script_failed": FindingRow(
        "execution",
        "observed",
        "error",
        message="{subject} failed.",
        next="read the script's output at {place}",
        meaning="A script or a declared tool exited with an error.",
        fix="Read its output at the cited line.",
        cases={
            "exit_code": FindingWording("{subject} exited {exit_code}."),
            "telemetry": FindingWording(
                next="look for the script's output in the agent's session {session}, or at {place} if its telemetry "
                "holds output"
            ),
            "feed": FindingWording(
                next="look for the script's output in the agent's session {session}; heeded keeps no content from "
                "{feed}"
            ),
        },
    ),
    "script_denied": FindingRow(
        "execution",
        "observed",
        "error",
        message="Running {subject} was denied.",
        next=_ALLOW_IT,
        meaning="It was not allowed to run.",
        fix="Allow it in the agent's permissions, if it should run.",
    ),
    "mcp_server_failed": FindingRow(
        "execution",
        "observed",
        "error",
        message="The server did not answer the call to {subject}.",
        next="start the server by hand, to see why it stops or hangs; the agent's error is at {place}",
        meaning="The connection to the server was closed, refused or timed out during a call.",
        fix="Start the server by hand, to see why it stops or hangs.",
    ),
    "mcp_call_failed": FindingRow(
        "execution",
        "observed",
        "warning",
        message="The call to {subject} failed.",
        next="read the server's answer at {place}",
        meaning='A server\'s tool answered with an error, such as "not found". The server itself may be sound.',
        fix="Read the answer at the cited line.",
        cases={
            "telemetry": FindingWording(
                next="look for the server's answer in the agent's session {session}, or at {place} if its telemetry "
                "holds output"
            ),
            "feed": FindingWording(
                next="look for the server's answer in the agent's session {session}; heeded keeps no content from "
                "{feed}"
            ),
        },
    ),
    "mcp_call_denied": FindingRow(
        "execution",
        "observed",
        "error",
        message="The call to {subject} was denied.",
        next=_ALLOW_IT,
        meaning="The call was not allowed.",
        fix="Allow the tool in the agent's permissions, if it should run.",
    ),
    "sources_disagree": FindingRow(
        None,
        "observed",
        "warning",
        message="Its sources disagree on {subject}.",
        next="compare {places}; the verdict follows the first",
        meaning="Two kinds of source give [opposite results](../agents.md#sources).",
        fix="Compare the cited places. The verdict follows the first.",
        cases={"recent_run": FindingWording("In a recent run, its sources disagree on {subject}.", "{run:show}")},
    ),
    "unfinished_run": FindingRow(
        "outcome",
        "observed",
        "warning",
        message="The turn {ending}.",
        next="resume session {session}, or ask again",
        meaning="The turn was interrupted, hit a provider error, or has no recorded end.",
        fix="Resume the session, or ask again.",
    ),
}
"""These findings are stored with their own stage, grade and severity. `add_run_messages` supplies their arguments."""

_SAVE_AS_CASE = "if it should have loaded, save the turn as a case: heeded missed {subject:quote} --save"
MISSED_TURN_FINDINGS = {
    "typed_next": FindingRow(
        "activation",
        "inferred",
        "info",
        message="you typed it a turn later",
        next=_SAVE_AS_CASE,
        meaning="You typed the skill in the next turn, after a request on its subject or after stopping the agent. "
        "A skill that you type as your next step, such as a commit, does not count.",
        fix="If it should have loaded, save the turn as a trigger case: `heeded missed NAME --save`.",
    ),
    "fits_description": FindingRow(
        "activation",
        "inferred",
        "info",
        message="it fits the skill's own words ({words:list})",
        next=_SAVE_AS_CASE,
        meaning="The prompt shares telling words with the skill's name, description or body, and no other skill on "
        "offer fits it clearly better.",
        fix="If it should have loaded, save the turn as a trigger case: `heeded missed NAME --save`.",
    ),
    "resembles": FindingRow(
        "activation",
        "inferred",
        "info",
        message="it resembles the request that loaded it in run {run:.8} ({words:list})",
        next=_SAVE_AS_CASE,
        meaning="The prompt is mostly in the words of one that loaded the skill.",
        fix="If it should have loaded, save the turn as a trigger case: `heeded missed NAME --save`.",
    ),
}
"""These messages are clauses, since one sentence joins all the reasons of a turn."""

AUDIT_FINDINGS = {
    "impossible_order": FindingRow(
        None,
        "derived",
        "error",
        message="In run {subject}, {later} is dated {seconds:,.0f} s before {earlier}.",
        next="check whether the clock was set back or the source was edited, and trust no duration in it",
        meaning="Within one source, a step of a run is dated over two seconds before the one that it follows, or a "
        "result stands before its call.",
        cases={
            "result_first": FindingWording(
                "In session {subject}, a result stands before its call.", "check how the source was written"
            )
        },
    ),
    "parent_cycle": FindingRow(
        None,
        "derived",
        "error",
        message="Session {subject} is its own ancestor: {chain}.",
        next="heeded forget {subject}",
        meaning="A session is its own ancestor.",
        fix="Remove it: `heeded forget SESSION`.",
    ),
    "grade_above_inputs": FindingRow(
        None,
        "derived",
        "error",
        message="In run {subject}, {stage} is graded {claimed}, but rests on what is {weakest}.",
        next="treat it as {weakest}: {subject:show}",
        meaning="A stage has a stronger grade than the evidence that it rests on.",
        fix="Treat it as having the weaker grade.",
    ),
    "conflicting_verifiers": FindingRow(
        "outcome",
        "derived",
        "error",
        message="Verifiers disagree on run {subject}: {results:list}.",
        next="{subject:show}",
        meaning="Verifiers gave one attempt different results.",
        fix="Open the run, or `heeded outcome list`, and compare them.",
        cases={
            "without_run": FindingWording("Verifiers disagree on one attempt: {results:list}.", "heeded outcome list")
        },
    ),
    "beyond_ability": FindingRow(
        None,
        "derived",
        "error",
        message="Run {subject} has {stage} observed in {reader}'s {channel}, which cannot show it.",
        next="check the agent's version against those verified: heeded agents",
        meaning="A stage is graded `observed` in a source that [cannot show it](agent-sources.md).",
        fix="Check the agent's version against those verified: `heeded agents`.",
    ),
    "orphan_reference": FindingRow(
        None,
        "derived",
        "error",
        message="Run {subject} cites a source that the store does not know.",
        next=_RESCAN,
        meaning="A record names a source, session, catalog or run that the store lacks. Only a warning if that may "
        "still arrive: the parent of a subagent, the run of a task key, or the session of an outcome.",
        fix="For an error, move `store.sqlite` aside and scan again. For a warning, import or deliver what is missing.",
        cases={
            "session": FindingWording("Run {subject} names a session that the store lacks."),
            "catalog": FindingWording("Session {subject} names a catalog that the store lacks."),
            "parent": FindingWording(
                "Session {subject} has subagents, but no source holds their parent.",
                "import the parent's file, if you have it: heeded import FILE",
            ),
            "task_key": FindingWording(
                "A task key names run {subject}, which the store lacks.",
                "give it to the right run: heeded outcome task KEY RUN",
            ),
            "attempt": FindingWording(
                "An outcome from {verifier} cites a token that no session has brought.",
                "check that the hooks deliver: heeded hooks status",
            ),
        },
    ),
}
