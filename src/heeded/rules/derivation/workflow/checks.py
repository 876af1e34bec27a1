"""Reads orders to run something: before a commit or finishing, after a change or another command, or at the start."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import CodeLine, Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_command, is_hedged, is_known_command
from heeded.rules.derivation.workflow.command_steps import (
    Step,
    find_checked_files,
    find_folder,
    is_check,
    is_runnable,
    is_script_name,
    list_accepted_spellings,
    list_groups,
    list_required_commands,
)
from heeded.rules.derivation.workflow.context import has_open_exception, inherit_occasion, is_set_up
from heeded.rules.derivation.workflow.duties import Duty, build_duty_rule
from heeded.rules.derivation.workflow.occasions import ANY_FILE, MAIN_VERBS, Occasion, read_title, split_occasion
from heeded.rules.derivation.workflow.wording import REASON, SPAN, MaskedText, has_span, join_words, mask_spans, split_asides

_MAX_BLOCK_COMMANDS = 8
_MENTIONS_A_CHECK = re.compile(r"`|\b(?:run|pass|passes|passing|lint|format|type-?check|green|succeeds?|until|errors)\b", re.IGNORECASE)
_CLAUSE_END = re.compile(r"; | ?[—–] ?| -{1,2} |, (?:but|and then|then) |,? and (?=(?:always |also )?run )| → ")
_REFUSAL = re.compile(
    rf"{NEGATION} (?P<deed>(?:commit|push|submit|finish|open|create|mark|consider|declare|claim|report|end)\b[^;.]{{0,60}}?) "
    r"(?:without|until|unless|before) (?:first |you(?:'ve| have)? )?(?:running |run |having run )?",
    re.IGNORECASE,
)
_RESTATEMENTS = [
    (re.compile(r"(?i)(?:don't|do not|never) forget to "), "always "),
    (_REFUSAL, r"before \g<deed>, run "),
    (re.compile(rf"(?i){NEGATION} (commit|push) (?:code|changes|anything) that (?:fails?|breaks?|(?:does not|doesn't) pass) ([^.;]+)"), r"before \1, \2 must pass"),
    (re.compile(r"(?i)^[\w ]{1,20} (?:is|are) (?:not|only) (?:considered )?(?:complete|done|finished) (?:until|unless|when) (.+?) (?:pass(?:es)?|succeeds?)\b"), r"before finishing, \1 must pass"),
    (re.compile(rf"(?i)^[\w ]{{1,20}} (?:must|should) be (?:formatted|linted|checked|validated) (?:with|using|by|via) (?={SPAN})"), "always run "),
    (re.compile(rf"(?i)^(?:always )?(?:verify|validate|check|test) (?:your |all |the )*(?:changes|work) (?:with|using|via) (?={SPAN})"), "always run "),
    (re.compile(r"(?i)^(?:always )?(?:fix|resolve) (?:all |any )?(lint|type)(?:ing|er)? (?:errors|warnings|issues)(?= before)"), r"run the \1 checker"),
    (re.compile(rf"(?i)^keep ({SPAN}) (?:green|passing|clean)"), r"\1 must pass"),
]
_NEGATED = re.compile(rf"\b(?:{NEGATION}|not|no need|skip|only|cannot|won't|instead of|rather than)\b", re.IGNORECASE)
_IMPERATIVE = re.compile(
    r"(?:^|[,:] ?|\b(?:always|must|should|to|please|then|and|also|first|you|immediately|finally|just) )"
    r"(?:(?:re-?)?run|execute|call|invoke|format|lint|type-?check|(?:re)?generate|(?:re)?build|install|verify|validate"
    rf"|ensure|make sure|confirm|check|test|start|use|keep)\b(?!: {SPAN}$)|\b(?:always|must) {SPAN}|\b(?:must|should) be (?:run|executed)\b",
    re.IGNORECASE,
)
_PASSES = re.compile(r"\b(?:pass(?! (?:counts?|rates?|a|an|the|it|them|over|through)\b|[/-])|passes|passing|succeeds?|green|(?:is|are|be) clean|exits? (?:with )?(?:0|zero))\b", re.I)
_EMPHASIS = re.compile(r"\b(?:always|must|mandatory|required|make sure|ensure|be sure|critical)\b", re.IGNORECASE)
_OF_CHANGES = re.compile(r"\b(?:your|the|all) (?:code|changes?|work|edits)\b|\bchanges\b|\bchanged files\b", re.IGNORECASE)
_PURPOSE = re.compile(
    rf",? (?:(?<!sure )(?<!need )(?<!have )(?<!remember )(?<!forget )(?<!prior )(?<!changes )(?<!edits )to (?!{SPAN})[a-z-]+\b|{REASON}).*?(?=,? (?:before|after|if|when)\b(?! (?:applicable|needed))|, only\b|: |$)"
)
_OTHER_ACTOR = re.compile(
    r"\b(?:human|users?|maintainers?|reviewers?|CI|hooks?|husky|they|in the background)\b|(?:run|s|ed) automatically"
    r"|\b(?:runs|will|would)\b",
    re.IGNORECASE,
)
_EXAMPLE = re.compile(r"\b(?:e\.g|for example|such as|like|etc|equivalent|similar|appropriate|relevant|matching)\b", re.I)
_ACTIVITIES = {
    "@tests": (r"(?<!e2e )(?<!integration )(?<!new )(?:tests|test suite|specs)", "the tests"),
    "@lint": (r"lint|linters?|linting|clippy|eslint", "the linter"),
    "@format": (r"format|formatters?|formatting|prettier", "the formatter"),
    "@types": (r"type[- ]?check(?:s|er|ing)?|mypy|pyright", "the type checker"),
    "@build": (r"(?:the|a) build|build(?= passes| succeeds| must)", "the build"),
}
_ACTIVITY = re.compile("|".join(rf"\b(?P<{group[1:]}>{words})\b" for group, (words, _) in _ACTIVITIES.items()), re.I)
_RUNS_ACTIVITY = re.compile(r"\b(?:re-?)?run\b|(?:^|, ?|always |sure to )(?:format|lint|type-?check)\b", re.IGNORECASE)
_RUN = re.compile(r"(?i)\b(?:(?:re-?)?run|execute)\b")
_PLAIN_PASSING = re.compile(r"(?i)(?:^\W*|\b(?:all|the|that|ensure|sure|and|existing|unit|relevant|pass|verify|confirm) )(?:tests|lint|type|build|format)")
_AREA = re.compile(r"(?i)\b(?:front-?end|back-?end|web|python|rust|typescript)\b(?=[\w ]{0,12}:| (?:tests|lint|code|files|checks))")
_BY_COMMAND = re.compile(
    rf"(?i)\W*(?:always )?(?:refresh|update|sync|fetch|pull|apply|compile|fix|add|create|record|review|inspect|look|search|rebase)\b[\w /-]{{0,50}}(?:with|via|using|by running|:) {SPAN}"
)
_ASSURES = re.compile(r"(?i)\bto (?:ensure|make sure)\b|\band fix\b")
_SINGLE = re.compile(r"(?i)\b(?:single|specific|individual|one)\b")
_SAYS_HOW = re.compile(r"(?i)\b(?:use|with|from|inside|in|via|through|using)\b")
_POINTS_AHEAD = re.compile(r":$|\b(?:these|the following|below|run this)\b", re.IGNORECASE)
_OPTIONAL_LINE = re.compile(
    r"(?i)\b(?:optional\w*|if|when|only|or|for|alternative\w*|single|specific|individual\w*|watch|once|first time|e\.g|after)\b"
)
_PART_OF_COMMITTING = re.compile(r"git (?:add|commit|push|checkout|switch|branch)|gh pr create|.* (?:dev|start|serve|watch)$")
_SETS_UP = re.compile(r"(?:run|pass) (?:(?!make |just |\S+ run ).* (?:install|sync|ci|i|login)|.*\b(?:setup|bootstrap)\b.*)$")
_TOOL_NAME = re.compile(r"(?:mcp__[\w-]+__)?(?P<name>[a-z]+(?:_[a-z]+)+)(?:\(.*\))?")
_STEPS_HEADING = re.compile(r"(?i)\W*(?:steps|workflow|instructions|process|procedure|rules)\W*")
_FAILING_TESTS = re.compile(
    r"(?:if|when) (?:any |the |a )?tests? (?:fails?|are failing)\W+(?:you must |always |please )?fix\b.{0,30}\b(?:before|first)\b"
    rf"|{NEGATION} (?:proceed|continue|move on|finish|stop|consider|mark|declare)\b.{{0,60}}"
    r"\b(?:until (?:all |the )*tests pass|(?:while|with|if) (?:any |the )?(?:tests (?:fail|are failing)|failing tests))"
    r"|fix (?:all |any )?(?:failing tests|test failures) before (?:finishing|completing|proceeding|continuing|moving on|commit|push)",
    re.IGNORECASE,
)
_FAILING_COMMIT = re.compile(
    rf"{NEGATION} (commit|push)\b.{{0,20}}\b(?:with failing tests|(?:if|while|when) (?:the |any )?tests (?:fail|are failing))",
    re.IGNORECASE,
)


class _Clause(NamedTuple):
    occasion: Occasion
    words: str
    """What is left without the occasion."""
    whole: str


def read_checks(passage: Passage) -> Iterator[RuleDefinition]:
    if (passage.polarity == "dont" and not _REFUSAL.search(passage.body)) or passage.body.startswith("For example"):
        return
    source = _get_source(passage)
    if not (source and (passage.blocks or _MENTIONS_A_CHECK.search(source))) or has_open_exception(passage):
        return
    text = mask_spans(source)
    for clause in _split_clauses(text):
        if not _is_order(passage, clause):
            continue
        occasion = inherit_occasion(passage, clause.occasion)
        if area := _AREA.search(clause.words):
            occasion = occasion.merge(Occasion(files=read_title(area[0]).files))
        for duty in _list_duties(passage, text, clause, occasion) if not occasion.is_unknown else ():
            timed = occasion if occasion.is_timed else _assume_occasion(passage, clause, occasion, duty)
            if timed and _fits(passage, clause, timed, duty):
                yield build_duty_rule(duty, timed)


def read_failing_tests(passage: Passage) -> Iterator[RuleDefinition]:
    """Read "do not finish while tests fail"."""
    if "test" not in passage.body or is_hedged(passage.body) or has_open_exception(passage):
        return
    refused = _FAILING_COMMIT.search(passage.body)
    if (refused or _FAILING_TESTS.search(passage.body)) and not inherit_occasion(passage, Occasion()).is_unknown:
        named = refused or re.search(r"before (commit|push)", passage.body)
        deed = named[1].lower() if named else None
        yield RuleDefinition(
            id="fix failing tests",
            must="pass @tests",
            after="fail @tests",
            before=deed,
            when=None if deed else "write @code",
            within="session",
            reading=f"After tests fail, they pass before {f'a {deed}' if deed else 'the work ends'}",
        )


def _get_source(passage: Passage) -> str:
    """Return the words to read. A command is read with its comment, and a label that is a whole order with the rest."""
    if passage.kind == "command":
        return f"{passage.text} - {passage.label}" if re.search(r"(?i)\b(?:before|after)\b", passage.label) else ""
    if passage.cells:
        commands = [each.text for each in passage.cells if re.fullmatch(r"`[^`]+`", each.text)]
        notes = [each.text for each in passage.cells if each.text not in commands]
        times = [each.text for each in passage.cells if re.match(r"(?i)(?:before|after) ", each.text)]
        is_optional = any(_OPTIONAL_LINE.search(each) for each in notes if each not in times)
        return "" if len(commands) != 1 or is_optional else f"{times[0]}, run {commands[0]}" if times else commands[0]
    if "`" in passage.label or re.match(rf"(?i)(?:always|{MAIN_VERBS}) \w+ \w", passage.label):
        return f"{passage.label}: {passage.body}"
    return passage.body


def _split_clauses(text: MaskedText) -> Iterator[_Clause]:
    """Split a sentence where another order may start. A condition at its start holds for all that follow."""
    words = text.words
    for pattern, plain in _RESTATEMENTS:
        words = pattern.sub(plain, words)
    parts: list[str] = []
    for part in _CLAUSE_END.split(words):
        above = parts[-1] if parts else ""
        is_bare = not re.sub(rf"{SPAN}|\W|\b(?:and|or|then)\b", "", part if has_span(part) else above)
        is_bare = is_bare or bool(re.fullmatch(rf"(?:[\w ]{{1,20}}: )?{SPAN}", above) and re.match(r"(?i)(?:always |must )?run\b", part))
        if parts and ((is_bare and (has_span(part) != has_span(above) or part.lower().startswith("run "))) or above.count("(") > above.count(")")):
            parts[-1] = f"{above}: {_drop_description(part) if has_span(above) else part}"
        else:
            parts.append(part)
    opening = previous = Occasion()
    for index, part in enumerate(parts):
        own, rest = split_occasion(text, _PURPOSE.sub("", part))
        if re.match(r"(?i)(?:start|begin) (?:every|each|any|all) [\w ]{1,30} (?:with|by)\b", part):
            own = own.merge(Occasion(is_start=True))
        if each := re.match(r"(?i)(?:every|each|all) (commit|PR|pull request)s? (?:must|should)", part):
            own = own.merge(split_occasion(text, f"before {each[1]}")[0])
        if index == 0 and (label := re.match(r"([\w -]{1,30} changes): ", part)):
            own = own.merge(read_title(label[1]))
        if index and not own.is_timed and _PASSES.search(rest):
            own = own.merge(previous)
        previous = own
        if index == 0 and (rest.startswith(",") or re.match(r"(?i)(?:to|in|on) ", part)):
            opening = own = own if rest.startswith(",") else Occasion(is_unknown=True)
        yield _Clause(own if own.is_timed and not opening.is_unknown else own.merge(opening), rest, part)


def _drop_description(words: str) -> str:
    """Keep only the demand in a command's description, as in "finds old usage (must pass before commit)"."""
    demand = re.search(r"\(((?:must|required|run|always)\b[^()]*)\)", words)
    return demand[1] if demand else words


def _is_order(passage: Passage, clause: _Clause) -> bool:
    words, asides = split_asides(clause.words)
    if _NEGATED.search(words) or _OTHER_ACTOR.search(re.sub(r"(?i)pre-commit hooks?", "", words)):
        return False
    if is_hedged(" ".join([words, *(each for each in asides if len(each) < 25)])) or is_hedged(passage.label):
        return False
    if _IMPERATIVE.search(words) or (clause.occasion.is_timed and _BY_COMMAND.match(words)):
        return True
    if clause.occasion.is_timed and passage.is_item and has_span(clause.words) and len(re.findall(r"\w+", words)) < 3:
        return not re.search(r"\w+s\b", words)
    if _PASSES.search(clause.words):
        return passage.is_item or bool(re.search(r"(?i)\b(?:must|should|needs? to|has to|have to)\b", clause.words))
    is_bare = re.match(rf"\W*(?:[\w -]{{1,30}}: )?{SPAN}(?! [a-z]+s\b| (?:is|are)\b)", words)
    return bool(is_bare or (passage.blocks and len(words) < 40))


def _fits(passage: Passage, clause: _Clause, occasion: Occasion, duty: Duty) -> bool:
    """Tell whether a duty belongs to its occasion. One that is only inherited needs firmer wording."""
    own = clause.occasion
    is_outdated = occasion.after or any(re.search(r"dep|lock|\.json|\.toml|require|Gemfile", name) for _, name in own.files)
    if _SETS_UP.match(duty.name) and not is_outdated:
        return False  # It is done once, maybe long before the session.
    if occasion.is_start and occasion.files in ((), ANY_FILE) and "<" in passage.text:
        return False  # It is about a thing that the work may not touch.
    if re.search(r"(?i)\buse\b", clause.words) and not (own.is_timed and duty.is_check):
        return False  # It says how to do something, not that it has to be done.
    if own.is_timed:
        return passage.kind != "command" or bool(_EMPHASIS.search(clause.words) or re.search(r"(?i)\brun\b", clause.words))
    if passage.kind == "command" or (occasion.is_start and "@" in duty.name):
        return False
    is_told = any(_RUN.search(each) for each in (clause.words, *(each.text for each in passage.lead_ins[-1:])))
    return is_told or duty.is_check or "build" in duty.name


def _assume_occasion(passage: Passage, clause: _Clause, occasion: Occasion, duty: Duty) -> Occasion | None:
    """Read an order that names no time: a check that is stressed, or is meant for the changes, is due at the end."""
    if passage.kind != "sentence" or is_set_up(passage) or _SAYS_HOW.search(clause.words):
        return None
    is_stressed = _EMPHASIS.search(clause.words) or _EMPHASIS.search(passage.label) or (passage.polarity == "do" and _RUN.search(clause.words))
    is_purposeful = _ASSURES.search(clause.whole) and re.match(rf"(?i)run {SPAN}", clause.words) and not _SINGLE.search(clause.whole)
    if duty.is_check and (is_stressed or passage.is_checkbox or is_purposeful or (_OF_CHANGES.search(clause.whole) and has_span(clause.words))):
        return occasion.merge(Occasion(is_end=True))
    is_step = passage.is_numbered and all(_STEPS_HEADING.fullmatch(each) for each in passage.headings[1:])
    if passage.outline.is_skill and (is_step or is_stressed) and not passage.lead_ins and has_span(clause.words):
        return occasion.merge(Occasion(during=(("write *", "a change"),)))
    return None


def _list_duties(passage: Passage, text: MaskedText, clause: _Clause, occasion: Occasion) -> list[Duty]:
    words, asides = split_asides(clause.words)
    verb = "pass" if _PASSES.search(words) or re.search(r"must pass", clause.words) else "run"
    named = [f"@{match.lastgroup}" for match in _ACTIVITY.finditer(re.sub(r"^[\w -]{1,30}: (?=.*\brun )", "", words))]
    if re.search(r"(?i)\b(?:choose|pick|whichever)\b", clause.words):
        return []
    if has_span(words) and _EXAMPLE.search(re.split(SPAN, words)[0] + "".join(re.findall(r"or (?:an? )?\w+", words))):
        return _list_activity_duties(named, verb) if _RUNS_ACTIVITY.search(words) else []
    choices = _list_span_choices(passage, text, words, occasion)
    for aside in asides:
        more = _list_span_choices(passage, text, aside, occasion)
        if choices and re.match(r"or\b", aside):
            choices[-1] += [each for choice in more for each in choice]
        elif not choices and not re.sub(rf"{SPAN}|\W|\b(?:and|or|run|via|using)\b", "", aside):
            choices = more
    duties = [duty for choice in choices for duty in _build_duties(choice, verb, named)]
    if duties or choices:
        return duties
    blocks = passage.blocks or (passage.paragraph[-1].blocks if passage.paragraph else [])
    if blocks and blocks[0].is_shell and (passage.blocks or _POINTS_AHEAD.search(passage.text)):
        if _POINTS_AHEAD.search(passage.text) or occasion.is_timed:
            return _list_block_duties(blocks[0].lines, verb, named, occasion)
    if any(each.kind != "command" for each in passage.children) or has_span(words) or re.search(r"\bor\b", words):
        return []
    if not (_RUNS_ACTIVITY.search(words) or (verb == "pass" and _PLAIN_PASSING.search(words))):
        return []
    return _list_activity_duties(named, verb)


def _list_span_choices(passage: Passage, text: MaskedText, words: str, occasion: Occasion) -> list[list[str]]:
    """List the commands that some words call for. Those joined by "or" form one choice."""
    choices: list[list[str]] = []
    is_choice = bool(re.search(rf"{SPAN}[^:]*\bor\b|\bone of\b|{SPAN} ?/ ?{SPAN}", words))
    is_run = False
    for match in re.finditer(rf"(?P<lead>[^\ue000-\ue0ff]*)(?P<span>{SPAN})(?P<noun> (?:skill|sub-?agent|agent|job))?", words):
        span, lead = text.list_spans(match["span"])[0], match["lead"]
        is_listed = not re.sub(r"\W|\b(?:and|or|then|followed by|plus)\b", "", lead)
        is_run = bool(re.search(r"(?i)\b(?:run|execute|call)(?: the| both| at least)?:? $", lead)) or (is_run and is_listed)
        if match["noun"] or re.search(r"\b(?:in|from|under|on|of|into|to|at) (?:the )?$", lead):
            continue
        is_name = re.fullmatch(r"[a-z][a-z-]+|[\w./${}-]+\.(?:py|[cm]?js|ts)(?: .*)?", span) or _TOOL_NAME.fullmatch(span)
        if is_runnable(span, passage.outline) or (is_run and (re.match(r"[a-z][\w-]* [^=]", span) or is_name or is_script_name(span))):
            choices = [[*choices[0], span]] if is_choice and choices else [*choices, [span]]
    if is_choice and len(choices) == 1 and len(choices[0]) == 1:
        return [[]]  # The other choice is not a command, so nothing can be required.
    return choices


def _build_duties(choice: list[str], verb: str, named: list[str], files: Occasion | None = None) -> list[Duty]:
    """Build a duty for each command of a chain, or one for a choice between commands."""
    if len(choice) == 1 and (tool := _TOOL_NAME.fullmatch(choice[0])) and not is_known_command(choice[0]):
        steps: list[Step] = [f"call *{tool['name'].partition('_')[2]}", f"use {tool['name']}", f"run * * {tool['name']}"]
        return [Duty(f"call {tool['name']}", steps, f"Call `{tool['name']}`")]
    lines = [[span] if is_script_name(span) else list_required_commands(span) for span in choice]
    if not lines or not all(lines):
        return []
    alternatives = [[each] for each in lines[0]] if len(lines) == 1 else [[each for line in lines for each in line]]
    duties = []
    for commands in alternatives:
        if _PART_OF_COMMITTING.match(commands[0]) and not (verb == "pass" and commands[0] == "git push"):
            continue
        groups = [group for each in commands for group in list_groups(each)]
        is_plain = not re.search(r"[:_-]\w+$", commands[0])
        accepted = [each for command in commands for each in list_accepted_spellings(command)]
        accepted += [each for each in named if each in groups and is_plain]
        folder, glob = find_folder(choice[0]), find_checked_files(commands[0]) if len(commands) == 1 else None
        scope = f"**/{folder}/**/{glob}" if folder and glob else f"**/{folder}/**" if folder else glob
        names = join_words([f"`{each}`" for each in commands])
        duties.append(
            Duty(
                f"{verb} {commands[0]}",
                [f"{verb} {each}" for each in dict.fromkeys(accepted)],
                f"Run {names}" if verb == "run" else f"{names} passes",
                is_check=all(map(is_check, commands)),
                files=(files.files if files else ()) or (((f"write {scope}", f"`{scope.removeprefix('**/')}`"),) if scope else ()),
            )
        )
    return duties


def _list_block_duties(lines: list[CodeLine], verb: str, named: list[str], occasion: Occasion) -> list[Duty]:
    """Read a code block. Variants of one command are a choice, and lines with a condition are left out."""
    commands = [each for each in lines if is_command(each.text) and each.polarity != "dont"]
    if len(commands) > _MAX_BLOCK_COMMANDS:
        return []
    choices: dict[str, list[CodeLine]] = {}
    stem = folder = ""
    for line in commands:
        folder = f"{line.text} && " if re.fullmatch(r"cd \S+", line.text) else folder
        required = list_required_commands(line.text)
        is_alternative = re.match(r"(?i)or\b|alternative", line.caption or line.comment)
        if required:
            stem = stem if is_alternative and stem else re.sub(r"[:-](?:fix|check|all|changed)$", "", " ".join(required))
            choices.setdefault(stem, []).append(CodeLine(line.line, folder + line.text, line.comment, line.caption, None))
    duties = []
    for first, *others in choices.values():
        scope = read_title(first.caption)
        notes = re.sub(r"(?i)\b(?:check|scan|look)\w* for\b", "", f"{first.caption} {first.comment}")
        if not _OPTIONAL_LINE.search(notes):
            texts = list({tuple(list_required_commands(each.text)): each.text for each in (first, *others)}.values())
            duties += _build_duties(texts, verb, named, scope)
    return duties


def _list_activity_duties(groups: list[str], verb: str) -> list[Duty]:
    """Build duties for checks that are named without a command. A project's own runner may do any of them."""
    duties = []
    for group in dict.fromkeys(groups):
        stem, name = {"@tests": "test|spec", "@format": "format|fmt", "@types": "type"}.get(group, group[1:]), _ACTIVITIES[group][1]
        own_runner = StepDefinition(
            f"{verb} *", has=rf"^\S+( run| -\S+)* [\w:-]*({stem})[\w:-]*( |$)", lacks=r"^(git|gh|ls|cat|cd|grep|rg|find|mkdir|echo|rm) "
        )
        words = f"Run {name}" if verb == "run" else f"{name.capitalize()} {'pass' if group == '@tests' else 'passes'}"
        duties.append(Duty(f"{verb} {group}", [f"{verb} {group}", own_runner], words, is_check=True))
    return duties
