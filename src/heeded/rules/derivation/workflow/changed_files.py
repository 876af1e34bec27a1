"""Reads which files an order is about: paths, languages, areas such as the frontend, or a part named in plain words."""

import re

from msgspec.structs import replace

from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.vocabulary import LANGUAGE_GLOBS, PLACEHOLDER, is_path
from heeded.rules.derivation.workflow.command_steps import Step
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, has_span, split_asides
from heeded.util.text import split_names

Named = tuple[tuple[Step, str], ...]
"""Steps, each with its name in plain words."""

WORD = re.compile(rf"{SPAN}|[\w+#']+(?:-\w+)*")
CHANGES = split_names(
    "change changes changed changing edit edits edited editing modify modifies modified modifying modification "
    "modifications touch touches touched update updates updated updating write writes writing written wrote working "
    "implement implementing implemented implementation coding remove removing removed rename renaming deleting "
    "bug bugs refactoring altering fixing fix fixes feature features development contributing bumping"
)
CREATIONS = split_names("add adds added adding create creates created creating new")

_EDITS = CHANGES - split_names("changes feature features remove removing removed rename renaming deleting")
_DEPENDENCY = r'"(@[\w.-]+/[\w.-]+|[\w.-]{1,6}|[\w.-]{8,}|[^v"][\w.-]{6})":\s*"[\^~]?\d'
"""An entry of package.json whose value is a version, and whose key is not `version`."""
DEPENDENCIES: Named = tuple(
    (StepDefinition("write package.json", has=_DEPENDENCY, part=part), "dependencies") for part in ("added", "removed")
)
_SCHEMA = "write schema.{prisma,graphql,graphqls,sql}"
_SCHEMAS = {
    "graphql|gql": "*.{graphql,graphqls}",
    "prisma": "*.prisma",
    r"\bdb\b|drizzle|migrat": "schema.{prisma,sql,ts}",
}
_MANIFESTS: dict[str, Step] = {
    "go": "write go.mod",
    **dict.fromkeys(("uv", "poetry", "pdm"), StepDefinition("write pyproject.toml", has=r'^\s*"[\w.\[\],-]+ ?[<>=~]=')),
    "bundle": "write Gemfile",
}
_AREA_FOLDERS = {
    **dict.fromkeys(("frontend", "front-end", "web", "ui", "client"), "front-?end|web|ui|client"),
    **dict.fromkeys(("backend", "back-end", "server"), "back-?end|server"),
    **dict.fromkeys(("migration", "migrations"), "migrations?"),
}
_AREA_LANGUAGES = {
    "backend files": ("backend/|server/", "pytest|ruff", "write *.py"),
    "frontend files": ("frontend/|web/|client/", "react|vue|svelte", "write *.{tsx,jsx,vue,svelte}"),
}
_AREAS: dict[str, Step] = {
    **{name: f"write {glob}" for name, glob in LANGUAGE_GLOBS.items()},
    **{
        name: StepDefinition("write @code", has=rf"(?i)(^|[/_-])({folders})[/_.-]", part="path")
        for name, folders in _AREA_FOLDERS.items()
    },
    **dict.fromkeys(("test", "tests"), "write @tests"),
    **dict.fromkeys(("doc", "docs", "documentation"), "write **/docs/**"),
    **dict.fromkeys(("protos", "protobufs"), "write *.proto"),
    **dict.fromkeys(("ts", "js"), "write *.{ts,tsx,js,jsx}"),
    **dict.fromkeys(("dependency", "dependencies", "dep", "deps"), DEPENDENCIES[0][0]),
    **dict.fromkeys(
        ("translation", "translations", "locale", "locales"),
        StepDefinition("write *", has=r"(?i)(^|/)(locales?|translations?|i18n|l10n)/", part="path"),
    ),
    **dict.fromkeys(("schema", "schemas"), _SCHEMA),
    "prisma": "write *.prisma",
    "graphql": "write *.{graphql,graphqls,gql}",
}
_NEW_FILES: Named = (("create @code", "new files"),)
_ANY_PART = split_names("app apps side package packages crate crates module modules")
_AREA_FILLERS = _ANY_PART | split_names("database db version versions visual styling behavior behaviour query queries")
_PATH_FILLERS = split_names("schema schemas models model types definitions config configuration templates components")
_KINDS_OF_PART = split_names("registry route handler model schema config template controller service prompt script")
_NO_PLACES = split_names(
    "either claude subdirectory comment comments annotation annotations "
    "issue issues behavior behaviour api apis major minor large big small complex risky core public shared "
    "many several multiple both other others main types type function functions class classes method methods name "
    "names imports output errors error plan problem thing things not yet few some similar broad heavy struct"
)
_DOCS = r"(^|/)docs/"
_DOCS_OR_TESTS = r"(^|/)(docs|tests?|__tests__)/|[._](spec|test)\.|(^|/)test_|\.md$"
_ADJECTIVE_ENDINGS = ("ed", "ing", "ant", "ial", "ive", "able", "ly", "ous", "al", "ic", "ful")


def read_files(text: MaskedText, alternatives: list[list[str]], *, by_name: bool = False) -> Named | None:
    """Return the changes that some words name: none for any change, and None if the words are not understood.

    An alternative that is not understood is left out. With `by_name`, a plain noun stands for the paths that name it.
    """
    words = {word for each in alternatives for word in each}
    if words == {"bumping"}:
        return None
    verb = "create" if words & CREATIONS and words.isdisjoint(_EDITS) else "write"
    verb = "write" if any(word.startswith("dep") for word in words) else verb
    objects = [[word for word in each if word not in CHANGES and word not in CREATIONS] for each in alternatives]
    if all(_ANY_PART.issuperset(each) for each in objects):
        return _NEW_FILES if verb == "create" and words & (CREATIONS - {"new"}) else ()
    found: list[tuple[Step, str]] = []
    is_partial = False
    for each in filter(None, objects):
        steps = _read_object(text, each, verb) or (_read_name(each, verb) if by_name else ())
        if not steps and has_span("".join(each)):
            break  # The words before this path may also govern the paths after it.
        found += steps
        is_partial = is_partial or not steps
    if is_partial:  # Beside words that name no files, a plain noun is unlikely to name any.
        found = [each for each in found if not each[1].endswith("in their path")]
    return tuple(dict.fromkeys(found)) or None


def read_title_files(text: MaskedText, title: str) -> Named:
    """Return the files that a heading such as "Frontend" or "Parser (`src/parser/`)" is about."""
    plain, asides = split_asides(title.lower())
    paths = re.findall(SPAN, " ".join([*asides, plain]))
    areas = [word for word in WORD.findall(plain) if word in _AREAS and not word.startswith(("test", "dep", "js"))]
    by_path = _read_object(text, paths[:1], "write") if paths else ()
    return by_path or (_read_object(text, areas[:1], "write") if plain.count(" ") < 5 else ())


def resolve_files(files: Named, command: str, whole_text: str) -> Named | None:
    """Take "dependencies" and "the schema" to be those of a command's technology, or return None if that is unknown.

    Where the text names no folder for the frontend or the backend, their languages stand for them too.
    """
    for name, (folders, sign, step) in _AREA_LANGUAGES.items():
        if files and files[0][1] == name and re.search(sign, whole_text) and not re.search(folders, whole_text):
            return (*files, (step, name))
    if files == DEPENDENCIES:
        manifest = _MANIFESTS.get(command.partition(" ")[0])
        return ((manifest, "dependencies"),) if manifest else files
    if [step for step, _ in files] != [_SCHEMA]:
        return files
    glob = next((glob for words, glob in _SCHEMAS.items() if re.search(words, command)), None)
    return ((f"write {glob}", f"`{glob.removeprefix('**/')}`"),) if glob else None


def narrow_files(files: Named, folder: Named) -> Named:
    """Limit the files that are known only by a word in their path to the folder that their context names."""
    if len(folder) != 1 or not (isinstance(scope := folder[0][0], str) and scope.endswith("/**")):
        return files
    return tuple(
        (replace(step, do=f"{step.do.split()[0]} {scope.split()[1]}"), name)
        if isinstance(step, StepDefinition) and step.do.endswith(" *")
        else (step, name)
        for step, name in files
    )


def _read_object(text: MaskedText, words: list[str], verb: str) -> Named:
    names = [word for word in words if not has_span(word) and word not in _AREA_FILLERS]
    if spans := text.list_spans("".join(words)):
        unknown = [word for word in names if word not in _AREAS and word not in _PATH_FILLERS]
        is_new_part = verb == "create" and "." not in spans[0].rstrip("/").rpartition("/")[2]
        is_described = len(unknown) == 1 and (has_span(words[0]) or is_new_part) and _may_name_a_part(unknown[0])
        return _read_paths(spans, verb) if not unknown or is_described else ()
    names = ["prisma"] if names[:1] == ["prisma"] and names[1:] == ["schema"] else names
    steps = {_AREAS.get(word) for word in names}
    step = steps.pop() if len(steps) == 1 else None
    if step is None:
        return ()
    if verb == "create":
        step = f"create{step[5:]}" if isinstance(step, str) else replace(step, do=f"create{step.do[5:]}")
    if names[0].startswith("dep"):
        return DEPENDENCIES
    if names[0] in LANGUAGE_GLOBS:
        return ((step, f"`{LANGUAGE_GLOBS[names[0]]}`"),)
    return ((step, names[0] if names[0].endswith("s") else f"{names[0]} files"),)


def _read_paths(spans: list[str], verb: str) -> Named:
    patterns = [each for each in map(_build_path_pattern, spans) if each]
    if len(patterns) < len(spans):
        return ()
    if len(patterns) == 2 and patterns[0].startswith("*.") and patterns[1].endswith("/**"):
        patterns = [f"{patterns[1]}/{patterns[0]}"]
    return tuple((f"{verb} {each}", f"`{each.removeprefix('**/')}`") for each in patterns)


def _build_path_pattern(span: str) -> str | None:
    """Turn a path, a folder or an extension into a pattern for the files that it stands for."""
    path = re.sub(r"<[\w-]+>|\{[\w-]+\}", "*", span).removeprefix("./").lstrip("/")
    if not is_path(path) or PLACEHOLDER.search(path.replace("{", "")) or path.startswith(("~", "..")):
        return None
    if re.fullmatch(r"\.[a-z]{1,6}", path) and path not in (".env", ".github"):
        return f"*{path}"
    last = path.rpartition("/")[2]
    if not last or ("/" in path and "." not in last and "*" not in last):
        path = f"{path.rstrip('/')}/**"
    return f"**/{path}" if "/" in path and not path.startswith("**/") else path


def _read_name(words: list[str], verb: str) -> Named:
    """Read "controllers" or "integration tests" as the code that has that word as a name in its path."""
    names = words[:1] if words[1:] in (["test"], ["tests"]) else [word for word in words if word != "api"]
    is_name = len(names) == 1 or (len(names) == 2 and names[1].removesuffix("s") in _KINDS_OF_PART)
    if not is_name or not all(map(_may_name_a_part, names)) or names[0] in _AREA_FILLERS:
        return ()
    stems = [re.sub(r"ies$|y$|(?<=[hx])es$|(?<!s)s$", "", each) + "(y|ies|e?s)?" for each in names]
    in_path = rf"(?i)(^|[/._-]){'(.*[/._-])?'.join(stems)}[/._-]"
    return (
        (
            StepDefinition(
                f"{verb} *", has=in_path, lacks=_DOCS if "test" in words[-1] else _DOCS_OR_TESTS, part="path"
            ),
            f"files with `{' '.join(names)}` in their path",
        ),
    )


def _may_name_a_part(word: str) -> bool:
    """Tell a noun that may name a part of a project from a word that judges a change, such as "significant"."""
    return bool(re.fullmatch(r"[a-z]{3,20}", word)) and not word.endswith(_ADJECTIVE_ENDINGS) and word not in _NO_PLACES
