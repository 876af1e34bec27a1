"""Walks a command line in the order in which a shell would run it, and builds the plan of its steps."""

import re
from collections.abc import Sequence
from itertools import pairwise

from heeded.shell import MAX_EXPANDED_CHARS, MAX_NESTING, MAX_STEPS, WORD_COST_CHARS, CommandTooComplexError
from heeded.shell.expansion import ShellScope, expand_value, expand_word
from heeded.shell.launchers import POSIX_SHELLS, ProgramLaunch, find_repeated_command, identify_launch
from heeded.shell.output import describe_echoes, find_marked_plan, format_status_mark
from heeded.shell.parser import parse_command_line
from heeded.shell.steps import (
    CD_COMMANDS,
    DECLARATIONS,
    CommandStreams,
    FileAccess,
    ShellPlan,
    ShellStep,
    StepCondition,
    StepGroup,
    StepOutlook,
    build_cd_step,
    build_file_accesses,
    build_program_step,
    find_printed_text,
)
from heeded.shell.syntax import (
    UNKNOWN_TEXT,
    CompoundCommand,
    PipelineChain,
    ShellBlock,
    ShellCommand,
    ShellConditional,
    ShellForLoop,
    ShellPipeline,
    ShellScript,
    ShellWord,
    looks_like_powershell,
    translate_to_bash,
)

_STATUS_SIGNS = ("$?", "${?}", "PIPESTATUS", "pipestatus")
_MAX_CONDITIONS = 16


class CommandPlanner:
    """One pass over a command line that builds its plan. `steps` lists every step of the plan, in order."""

    def __init__(self, unreachable: frozenset[str] = frozenset()) -> None:
        self.steps: list[ShellStep] = []
        self._unreachable = unreachable
        self._depth = 0
        self._commands = 0
        self._chars = 0
        self._conditions: tuple[StepCondition, ...] = ()
        self._reportable: list[ShellPlan] = []
        self._reads_statuses = False

    def plan_command_line(self, text: str, scope: ShellScope) -> ShellPlan:
        self._count_toward_limit(len(text))
        self._reads_statuses = self._reads_statuses or any(sign in text for sign in _STATUS_SIGNS)
        script = parse_command_line(translate_to_bash(text, scope.dialect))
        if scope.dialect == "posix" and looks_like_powershell(text, script):
            scope.dialect = "powershell"
            script = parse_command_line(translate_to_bash(text, scope.dialect))
        return self._plan_script(script, scope)

    def plan_argv(self, words: Sequence[str], streams: CommandStreams, scope: ShellScope) -> ShellPlan:
        launch = identify_launch(words)
        if launch.folder is not None:
            scope = scope.fork()
            scope.move(scope.resolve(launch.folder))
        if launch.runs_stdin and streams.document and launch.program in POSIX_SHELLS:
            launch.inline = streams.document
        if launch.inline is not None:
            return self.plan_command_line(launch.inline, _build_nested_scope(launch, scope))
        if launch.program == "eval":
            return self.plan_command_line(" ".join(launch.arguments), scope)
        if launch.program in CD_COMMANDS and launch.script is None:
            return self._add_step(build_cd_step(launch, scope, self._unreachable))
        repeated = find_repeated_command(launch)
        if repeated:
            return StepGroup("hidden", [self.plan_argv(repeated, CommandStreams(), scope)])
        step = build_program_step(launch, streams, scope)
        if step.program in ("echo", "printf") and scope.dialect == "posix":
            step.echoes = describe_echoes(step, self._reportable, self._conditions)
        return self._add_step(step)

    def _plan_script(self, script: ShellScript, scope: ShellScope) -> ShellPlan:
        self._depth += 1
        self._commands += 1
        if self._depth > MAX_NESTING or self._commands > MAX_STEPS:
            raise CommandTooComplexError
        parts: list[ShellPlan] = []
        guarded: list[ShellPlan] = []  # The latest statements, when the first failure among them ends the shell.
        required: list[ShellPlan] = []
        exits_as = None
        for chain in script:
            is_guarded = scope.stops_on_error and not scope.is_tested
            previous_status = scope.lookup("?") if self._reads_statuses else None
            part = self._plan_chain(chain, scope)
            self._set_status(part, scope)
            if isinstance(part, StepGroup) and len(part.parts) == 2 and _exits_on_failure(chain):
                required.append(part.parts[0])
            exits_with = part.exits_with if isinstance(part, ShellStep) else None
            if exits_with is not None and exits_with in ("", "$?", previous_status):
                self.steps.pop()
                break
            if not is_guarded:
                parts.append(part)
                guarded = []
            else:
                if not guarded:
                    parts.append(StepGroup("all", guarded))
                # `set -e` lets a failure on the left of && pass.
                passes_failure = chain.pipelines[-1].joiner == "&&" and chain is not script[-1]
                guarded.append(StepGroup("hidden", [part]) if passes_failure else part)
            if exits_with is not None:
                exits_as = find_marked_plan(exits_with, self._reportable)
                break
        self._depth -= 1
        return StepGroup("last", parts, required, exits_as) if required or exits_as else _build_sequence(parts)

    def _plan_chain(self, chain: PipelineChain, scope: ShellScope) -> ShellPlan:
        if chain.in_background:
            scope = scope.fork()
        was_tested = scope.is_tested
        scope.is_tested = was_tested or len(chain.pipelines) > 1
        plan = self._plan_pipeline(chain.pipelines[0], scope)
        joiner, turns, outer = "", 0, self._conditions
        for pipeline in chain.pipelines[1:]:
            scope.is_tested = was_tested or pipeline is not chain.pipelines[-1]
            # A fallback seldom runs, so its `cd` and assignments do not last.
            is_fallback = pipeline.joiner == "||" and not (self.steps and self.steps[-1].outlook is StepOutlook.FAILED)
            continues = pipeline.joiner == joiner and isinstance(plan, StepGroup)
            tested = plan.parts[-_MAX_CONDITIONS:] if continues and isinstance(plan, StepGroup) else [plan]
            self._conditions = (*outer, *((each, pipeline.joiner == "||") for each in tested))[-_MAX_CONDITIONS:]
            self._set_status(tested[-1], scope)
            part = self._plan_pipeline(pipeline, scope.fork() if is_fallback else scope)
            self._conditions = outer
            if pipeline.joiner == "||" or not all(
                isinstance(p, ShellStep) and p.outlook is StepOutlook.SURE for p in tested
            ):
                self._set_pipe_statuses([], scope)  # This pipeline may not have run.
            if continues and isinstance(plan, StepGroup):
                plan.parts.append(part)
            else:
                joiner, turns = pipeline.joiner, turns + 1
                plan = StepGroup("all" if joiner == "&&" else "any", [plan, part])
        if turns > MAX_NESTING:
            raise CommandTooComplexError
        return StepGroup("detached", [plan]) if chain.in_background else plan

    def _plan_pipeline(self, pipeline: ShellPipeline, scope: ShellScope) -> ShellPlan:
        if len(pipeline.commands) == 1:
            plan = self._plan_command(pipeline.commands[0], scope)
            parts = [plan]
        else:
            parts = []
            first = hidden_until = len(self.steps)
            for command in pipeline.commands:
                start = len(self.steps)
                parts.append(self._plan_command(command, scope.fork()))
                for step in self.steps[start:] if len(parts) > 1 else ():
                    step.is_piped = True
                if not any(step.shows_stdin for step in self.steps[start:]):
                    hidden_until = start
            for source, runner in pairwise(parts):
                _connect_pipe(source, runner)
            for step in self.steps[first:]:
                step.verbatim = False
                for echo in step.echoes:
                    echo.may_be_cut = True
            _hide_output(self.steps[first:hidden_until])
            plan = StepGroup("every" if scope.pipefail else "last", parts)
        # After a compound command, the shell gives the statuses of whichever pipeline ran last inside it.
        self._set_pipe_statuses([] if len(parts) == 1 and pipeline.commands[0].compound else parts, scope)
        return StepGroup("hidden", [plan]) if pipeline.negated else plan

    def _set_status(self, plan: ShellPlan, scope: ShellScope) -> None:
        if self._reads_statuses:
            scope.assign("?", self._add_status_mark(plan))

    def _set_pipe_statuses(self, parts: Sequence[ShellPlan], scope: ShellScope) -> None:
        if self._reads_statuses:
            marks = [self._add_status_mark(part) for part in parts] or [UNKNOWN_TEXT]
            scope.assign("PIPESTATUS", marks)
            scope.assign("pipestatus", ["", *marks])  # zsh counts from 1.

    def _add_status_mark(self, plan: ShellPlan) -> str:
        self._reportable.append(plan)
        return format_status_mark(len(self._reportable) - 1)

    def _plan_command(self, command: ShellCommand, scope: ShellScope) -> ShellPlan:
        self._commands += 1
        if self._commands > MAX_STEPS:
            raise CommandTooComplexError
        values = [word for assignment in command.assignments for word in assignment.values]
        targets = [redirect.target for redirect in command.redirects if redirect.target]
        parts = self._plan_substitutions([*values, *command.words, *targets], scope)
        streams = CommandStreams()
        for redirect in command.redirects:
            target = self._expand_value(redirect.target, scope) if redirect.target else redirect.document
            streams.redirect(redirect.descriptor, redirect.operator, target)
        written = build_file_accesses(streams.written, "written", scope, by_shell=True)
        start = len(self.steps)
        if command.compound is not None:
            plan = self._plan_compound(command.compound, scope)
        elif command.words:
            plan = self._plan_simple_command(command, streams, scope)
        else:
            self._assign(command, scope)
            # A bare assignment has the status of its last substitution.
            plan = parts.pop() if parts else self._add_step(ShellStep(outlook=StepOutlook.SURE, silent=True))
        if streams.hides_output:
            _hide_output(self.steps[start:])
        for step in self.steps[start:] if streams.hides_errors else ():
            step.hides_errors = True
            if step.outlook is StepOutlook.LIKELY or (step.moves_to and step.outlook is StepOutlook.SURE):
                step.outlook = StepOutlook.UNKNOWN
        if written and isinstance(plan, ShellStep):
            plan.accesses += written
        elif written:
            plan = StepGroup("all", [self._add_step(ShellStep(accesses=written, outlook=StepOutlook.SURE)), plan])
        return _build_sequence([*parts, plan])

    def _plan_simple_command(self, command: ShellCommand, streams: CommandStreams, scope: ShellScope) -> ShellPlan:
        words = self._expand_words(command.words, scope)
        name = words[0] if words else ""
        if command.assignments:
            if name not in DECLARATIONS and name not in CD_COMMANDS:
                scope = scope.fork()
            self._assign(command, scope)
        if name not in scope.functions:
            return self.plan_argv(words, streams, scope)
        outer, scope.arguments = scope.arguments, words[1:]
        plan = self._plan_script(scope.functions[name], scope)
        scope.arguments = outer
        return plan

    def _plan_compound(self, compound: CompoundCommand, scope: ShellScope) -> ShellPlan:
        if isinstance(compound, ShellBlock):
            plan = self._plan_script(compound.body, scope.fork() if compound.is_subshell else scope)
            ends_only_itself = compound.is_subshell and isinstance(plan, ShellStep) and plan.exits_with is not None
            return StepGroup("last", [plan]) if ends_only_itself else plan
        if isinstance(compound, ShellForLoop):
            before = self._plan_substitutions(compound.values, scope)
            rounds = []
            for value in self._expand_words(compound.values, scope):
                scope.assign(compound.variable, value)
                rounds.append(self._plan_script(compound.body, scope))
            is_guarded = scope.stops_on_error and not scope.is_tested
            return _build_sequence([*before, StepGroup("all", rounds) if is_guarded else _build_sequence(rounds)])
        if isinstance(compound, ShellConditional):
            return self._plan_conditional(compound, scope)
        scope.functions[compound.name] = compound.body
        return _build_sequence([])

    def _plan_conditional(self, compound: ShellConditional, scope: ShellScope) -> ShellPlan:
        parts: list[ShellPlan] = []
        outer = earlier = self._conditions
        for index, body in enumerate(compound.bodies):
            was_tested, scope.is_tested = scope.is_tested, True
            tests = [self._plan_script(test, scope) for test in compound.tests[index : index + 1]]
            parts += [StepGroup("detached", [test]) for test in tests]
            scope.is_tested = was_tested
            if compound.is_if:
                self._conditions = (*earlier, *((test, False) for test in tests))
                earlier = (*earlier, *((test, True) for test in tests))[-_MAX_CONDITIONS:]
            else:  # A loop or a `case`: its body may not run, and says nothing of a test's last status.
                self._conditions = (*outer, (ShellStep(), False))
            # Only the first branch leaves its `cd` and assignments behind.
            parts.append(self._plan_script(body, scope.fork() if index else scope))
            self._conditions = earlier
        self._conditions = outer
        return StepGroup("one", parts)

    def _plan_substitutions(self, words: Sequence[ShellWord], scope: ShellScope) -> list[ShellPlan]:
        start = len(self.steps)
        plans = [self._plan_script(script, scope.fork()) for word in words for script in word.substitutions]
        _hide_output(self.steps[start:])
        for step in self.steps[start:]:
            step.is_captured = True
        return plans

    def _assign(self, command: ShellCommand, scope: ShellScope) -> None:
        for assignment in command.assignments:
            if assignment.is_array:
                scope.assign(assignment.name, self._expand_words(assignment.values, scope))
            else:
                scope.assign(assignment.name, "".join(self._expand_value(word, scope) for word in assignment.values))

    def _expand_words(self, words: Sequence[ShellWord], scope: ShellScope) -> list[str]:
        fields: list[str] = []
        for word in words:
            expanded = expand_word(word.text, scope.lookup)
            self._count_toward_limit(len(word.text) + sum(map(len, expanded)) + WORD_COST_CHARS * len(expanded))
            fields += expanded
        return fields

    def _expand_value(self, word: ShellWord, scope: ShellScope) -> str:
        value = expand_value(word.text, scope.lookup)
        self._count_toward_limit(len(word.text) + len(value) + WORD_COST_CHARS)
        return value

    def _count_toward_limit(self, chars: int) -> None:
        self._chars += chars
        if self._chars > MAX_EXPANDED_CHARS:
            raise CommandTooComplexError

    def _add_step(self, step: ShellStep) -> ShellStep:
        self.steps.append(step)
        return step


def _build_sequence(parts: list[ShellPlan]) -> ShellPlan:
    return parts[0] if len(parts) == 1 else StepGroup("last", parts)


def _exits_on_failure(chain: PipelineChain) -> bool:
    """Return whether a statement ends with `|| exit 1` or with `|| { ...; exit 1; }`."""
    last = chain.pipelines[-1]
    if last.joiner != "||" or chain.in_background or len(last.commands) != 1:
        return False
    command = last.commands[0]
    block = command.compound
    if isinstance(block, ShellBlock) and not block.is_subshell and block.body:
        closing = block.body[-1]
        if closing.in_background or len(closing.pipelines) != 1 or len(closing.pipelines[0].commands) != 1:
            return False
        command = closing.pipelines[0].commands[0]
    return re.fullmatch(r"exit [1-9]\d?", " ".join(word.text for word in command.words)) is not None


def _connect_pipe(source: ShellPlan, runner: ShellPlan) -> None:
    """Record the text that a pipe carries, and that one such as `cat x.sh | bash` executes the file."""
    if not (isinstance(source, ShellStep) and isinstance(runner, ShellStep)):
        return
    runner.document = runner.document or find_printed_text(source) or ""
    if source.verbatim and runner.runs_stdin:
        runner.accesses += [
            FileAccess(each.path, each.typed, "executed") for each in source.accesses if each.action == "read"
        ]


def _hide_output(steps: Sequence[ShellStep]) -> None:
    for step in steps:
        step.accesses = [access for access in step.accesses if access.action != "read"]
        step.shows_stdin = step.verbatim = False
        step.echoes = ()


def _build_nested_scope(launch: ProgramLaunch, outer: ShellScope) -> ShellScope:
    scope = outer.fork()
    scope.dialect, scope.arguments = launch.dialect, launch.arguments
    scope.stops_on_error = "-e" in launch.shell_options or "errexit" in launch.shell_options
    scope.pipefail, scope.is_tested = "pipefail" in launch.shell_options, False
    for name, value in launch.variables.items():
        scope.assign(name, value)
    return scope
