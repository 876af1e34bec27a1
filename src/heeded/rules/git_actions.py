"""Works out the commits, pushes, branches and pull requests that a `git`, `gh` or `glab` command made."""

import re
from collections.abc import Iterator, Sequence

from heeded.model.calls import Result
from heeded.rules.agent_action import ActionVerb, AgentAction
from heeded.rules.commands import split_git_command
from heeded.shell.launchers import ParsedArguments, ProgramLaunch, split_arguments
from heeded.shell.paths import resolve_path
from heeded.util.text import split_names

_COMMIT_VALUED = split_names("-m --message -F --file -C -c --author --date --trailer --fixup --squash -t --cleanup")
_PR_VALUED = split_names(
    "-t --title -b --body -d --description -F --body-file -B --base -H --head -R --repo -l --label -a --assignee -r "
    "--reviewer -T --template"
)
_COMMITTED = re.compile(r"^\[([^\]\n ]{1,200}) (?:\(root-commit\) )?[0-9a-f]{7,}\] ", re.MULTILINE)
_NOT_COMMITTED = re.compile(r"nothing to commit|no changes added to commit|script failed|hook (?:failed|declined)")
_PUSHED = re.compile(r"^ [ *+] ?(?:\[new branch\]|[0-9a-f]+\.{2,3}[0-9a-f]+) +\S+ -> (\S+)", re.MULTILINE)


def iter_git_actions(
    run: AgentAction, launch: ProgramLaunch, document: str, result: Result, home: str | None
) -> Iterator[AgentAction]:
    """Yield what the command of a `run` action did to the repository. `document` is the text on its input."""
    if launch.program in ("gh", "glab"):
        yield from _iter_pull_request_actions(run, launch, document, home)
    if launch.program != "git":
        return
    name, words, folder = split_git_command(launch)
    cwd = resolve_path(folder, run.cwd, home) if folder else run.cwd
    done = run.done if run.passed is not False else False

    def build(verb: ActionVerb, subject: str | None) -> AgentAction:
        return AgentAction(verb, subject, done, done, launch=launch, cwd=cwd)

    if name == "commit":
        yield _describe_commit(build("commit", None), words, document, result, home)
    elif name == "push":
        for branch in _list_pushed_branches(split_arguments(words, ("-o", "--repo")), result):
            action = build("push", branch)
            action.tried = run.tried
            yield action
    elif name in ("checkout", "switch", "branch", "worktree"):
        yield from (build(*each) for each in _iter_branch_changes(name, words))
        if name == "worktree" and words[:1] == ["add"]:
            for place in split_arguments(words[1:], ("-b", "-B")).operands[:1]:
                yield build("worktree", resolve_path(place, cwd, home))
    elif name in ("add", "rm", "mv") and "--cached" not in words:
        paths = [resolve_path(word, cwd, home) for word in split_arguments(words).operands]
        verb: ActionVerb = "stage" if name == "add" else "remove"
        yield from (build(verb, path) for path in (paths[:-1] if name == "mv" else paths))
        if name == "mv" and len(paths) == 2:
            yield build("write", paths[1])
    elif name == "show":
        yield from (build("read", resolve_path(w.partition(":")[2], cwd, home)) for w in words if ":" in w[1:-1])


def _list_values(words: Sequence[str], valued: frozenset[str], *names: str) -> list[str]:
    """List the values of an option that may be repeated."""
    values, index = [], 0
    while index < len(words):
        alone = split_arguments([words[index], "\0"], valued)
        takes_next = not alone.operands
        value = alone.get_option(*names)
        if value is not None:
            values.append("".join(words[index + 1 : index + 2]) if takes_next else value)
        index += 1 + takes_next
    return values


def _describe_commit(
    action: AgentAction, words: Sequence[str], document: str, result: Result, home: str | None
) -> AgentAction:
    parsed, output = split_arguments(words, _COMMIT_VALUED), result.output()
    if made := _COMMITTED.findall(output):  # A wrapper or a later step may report a failure for a commit that worked.
        action.tried = action.done = True
        action.subject = made[0] if len(set(made)) == 1 else None
    elif _NOT_COMMITTED.search(output):
        action.tried = action.done = False
    elif action.done is False and action.launch and action.launch.wrappers:
        action.tried = action.done = None
    given = _list_values(words, _COMMIT_VALUED, "-m", "--message")
    file = parsed.get_option("-F", "--file")
    if given or (file == "-" and document):
        action.texts = {"body": "\n\n".join(given) or document}
    elif file:
        action.text_file = resolve_path(file, action.cwd, home)
    trailers = [each.replace("=", ": ", 1) for each in _list_values(words, _COMMIT_VALUED, "--trailer")]
    action.texts = {
        **action.texts,
        "trailers": "\n".join(trailers + ["Signed-off-by: Name <address>"] * parsed.has_option("-s", "--signoff")),
    }
    action.amends = parsed.has_option("--amend")
    action.paths = [resolve_path(word, action.cwd, home) for word in parsed.operands]
    return action


def _list_pushed_branches(parsed: ParsedArguments, result: Result) -> Sequence[str | None]:
    """List the branches that a push went to. None stands for the current one."""
    targets = [word.lstrip("+").rpartition(":")[2].removeprefix("refs/heads/") for word in parsed.operands[1:]]
    if parsed.has_option("-n") or (parsed.has_option("--tags") and not targets):
        return []
    named = [None if each == "HEAD" or "$" in each else each for each in targets if not each.startswith("refs/")]
    if targets and None not in named:
        return named
    shown = _PUSHED.findall(result.output().rpartition("To ")[2]) if "To " in result.output() else []
    return shown or named or [None]


def _iter_branch_changes(name: str, words: Sequence[str]) -> Iterator[tuple[ActionVerb, str | None]]:
    creating = ("-c", "-C", "--create") if name == "switch" else ("-b", "-B") if name != "branch" else ()
    parsed = split_arguments(words, creating)
    created = parsed.get_option(*creating)
    if name == "branch" and parsed.operands and parsed.options.keys() <= {"-m", "-M"}:
        created = parsed.operands[-1 if parsed.options else 0]
    if created:
        yield "branch", None if "$" in created else created
    if name in ("checkout", "switch") and "--" not in words:
        target = created or (parsed.operands[0] if len(parsed.operands) == 1 else None)
        if target and (created or name == "switch" or "." not in target):
            yield "switch", None if target == "-" or "$" in target else target
    elif name == "branch" and created and parsed.options:
        yield "switch", None


def _iter_pull_request_actions(
    run: AgentAction, launch: ProgramLaunch, document: str, home: str | None
) -> Iterator[AgentAction]:
    parsed = split_arguments(launch.arguments, _PR_VALUED - {"-d"} if launch.program == "gh" else _PR_VALUED)
    noun, verb, *_ = *parsed.operands, "", ""
    done = run.done if run.passed is not False else False
    if noun == "pr" and verb == "checkout":
        yield AgentAction("switch", None, done, done, cwd=run.cwd)
    if noun not in ("pr", "mr") or verb not in ("create", "new", "edit", "update"):
        return
    action = AgentAction("pr", None, done, done, launch=launch, cwd=run.cwd, amends=verb in ("edit", "update"))
    file = parsed.get_option("-F", "--body-file")
    body = parsed.get_option("-b", "--body", "--description") or (document if file == "-" else None)
    texts = {"title": parsed.get_option("-t", "--title"), "body": body}
    action.texts = {part: text for part, text in texts.items() if text}
    action.text_file = resolve_path(file, run.cwd, home) if file and file != "-" else None
    yield action
