"""Reads orders that protect files: do not edit, delete, commit or read them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase, Statement, list_words, mask_spans
from heeded.rules.derivation.content.protections import MADE, allow_generators, build_protection
from heeded.rules.derivation.content.scopes import find_paths, is_folder, remove_paths, to_path_pattern
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_hedged, is_user_permission, list_open_exceptions
from heeded.util.text import split_names

_EDIT = (
    r"(?:edit|modif[yi]|chang|touch|updat|alter|overwrit|patch|refactor|reformat|maintain)(?:e|ed|ing|ten)?"
    r"|(?:mess|tamper) with"
)
_DELETE = r"(?:delet|remov|renam|mov)(?:e|ed|ing)"
_COMMIT = r"commit(?:ted|ting)?|stag(?:e|ed|ing)|force-add|check(?:ed)? in(?:to)?"
_READ = r"read|open"
_PUT = r"(?:write|add|append)(?: anything| files| entries)? (?:to|into)|make (?:\w+ )?(?:changes|edits) (?:to|in)"
_STEP_VERBS = (
    (Phrase(rf"\b(?:{_EDIT}|{_PUT}|edits|changes|modifications)\b"), ("edit", "create")),
    (Phrase(r"\bre-?create"), ("create",)),
    (Phrase(rf"\b{_DELETE}\b"), ("delete",)),
    (Phrase(rf"\b(?:{_COMMIT})\b"), ("commit",)),
    (Phrase(rf"\b(?:{_READ})\b"), ("read",)),
)
_MANNER = r"(?:(?:ever|directly|manually|otherwise|hand|attempt to|try to)[ -]?)*"
_VERB = rf"{_MANNER}(?:{_EDIT}|{_DELETE}|{_COMMIT}|{_READ}|{_PUT}|re-?create)"
_OTHER_VERB = r"(?:create|reference|add|write|print|log|share|expose|push|copy|run|use|search|regenerate|format|scan)"
_JOIN = r"(?:,? or |,? and |, |/| nor )"
_VERBS = rf"(?P<verbs>(?:{_OTHER_VERB}{_JOIN}){{0,3}}{_VERB}(?:{_JOIN}(?:{_VERB}|{_OTHER_VERB})){{0,4}})\b"
_ACTIVE = Phrase(rf"\b(?:{NEGATION}|(?:forbidden|prohibited|not allowed) to|refrain from|not to|cannot) {_VERBS}")
_LISTED = Phrase(rf"\W*(?:before )?{_VERBS}")
_NO_CHANGES = Phrase(
    r"(?:^|[:;,(—-] ?)no (?:manual |direct |hand[- ])?(?P<verbs>edits|changes|modifications) (?:to|in)\b"
)
_PASSIVE = Phrase(
    rf"\b(?:(?:must|should|may|can)(?: ?not| never|n'?t) be|(?:is|are) (?:never|not to be)"
    rf"|(?:must|should|may) only be(?= \w+ (?:by|via|through) (?:\w+ ){{0,2}}`)) {_VERBS}"
    r"|(?:\b(?:is|are|as|be|stays?|remains?) (?:an? |strictly |considered )*|[(—:-] ?|, )"
    r"(?:read[- ]only|off[- ]limits|immutable|no-touch|hands[- ]off)(?= zone| reference| for agents|\W*$| ?[,;()—]"
    r"| -| and)"
    r"|(?:(?<=`)|(?<=leave it)|(?<=leave them)) (?:alone|untouched)\b"
)
_CLAUSE_END = Phrase(
    r"; |: | ?— ?| (?:--?|\u2013|→|\|) |\)(?<!`\))|,? (?:because|since|as (?!part|an? )|so |which (?:is|are)"
    r"|instead\b|otherwise)"
    r"|(?:,| and| but) (?:and |but )?(?:always|just|only|use|prefer|run|edit|change|modify|regenerate|update|fix|create"
    r"|add|it|it's|they|they're|this|these|never|do)\b| to (?:avoid|prevent)\b"
)
_LIMIT = Phrase(
    r"\b(?:if|when(?:ever)?|unless|without|until|that(?! file| dir| folder)|which|whose|where|for|outside|during|while"
    r"|before|after|once|just|only|as part|in (?:an?|the same|one)|(?<!changes )(?<!edits )to (?!git|version|source"
    r"|the repo|`)"
    r"|with|automatically|unrelated|other|whole|entire|in full|large|on)\b"
)
_USUAL_WORK = Phrase(
    r"\b(?:in|for|during|from|on|as part of) (?:an? )?(?:(?:normal|regular|ordinary|routine|feature|fix|any)[ /])+"
    r"(?:work|prs?|pull requests?|branch(?:es)?|development|reason|changes)\b"
    r"|\b(?:that|which|once|after) .{0,40}\b(?:applied|merged|committed|released|shipped|deployed|generated)\b.*"
)
_OPENING_LIMIT = Phrase(
    r"(?:^|[:;—] ?)\W*(?:if|when(?:ever)?|while|during|unless|until|after|once|for (?!example)|in (?:an?|this) )"
    r"|(?:^|: )\W*(?:\w+ ){0,2}(?:plugins|sub-?agents?|reviewers?|users|tests|scripts?|workflows?|ci|hooks?"
    r"|prs with .*) $"
)
_ESCAPE = Phrase(r"\W*(?:if|when) (?:you (?:must|have to|really)|(?:\S+ ){0,3}(?:necessary|unavoidable))")
_WHOLE = split_names(
    "file files anything everything code contents content output outputs artifacts directory directories folder "
    "folders "
    "package packages crate module submodule app apps dir tree copies copy sources source docs documents manually hand "
    "directly ever yourself itself etc migrations snapshots changes edits diffs lockfile config configuration at "
    "or and in under inside into to from git by please is are"
)
_CONTAINER = Phrase(r"\b(?:in|under|inside|within|from|of|at)\b")
_PRONOUN = Phrase(
    r"\W*(?:(?:any of |anything in |(?:the )?files (?:from|in|under) )?(?:it|them|these|those|this|that|here|there"
    r"|the following)\b(?: [\w-]+){0,3}|(?:the |any )?(?:auto-?)?generated\b.*|directly|manually|by hand|either|)\W*$"
)
_SOURCE = Phrase(
    r"\b(?:from|by|via|with|using|see|run|in sync|source of|instead|edit|pointing|to|mirrors?|cop(?:y|ies) of)\b"
)
_ADVICE = Phrase(r"\W*(?:instead|always|edit|use|run|update|change|modify|regenerate|see|add|after|import|put|to)\b")
_PROTECTED_LIST = Phrase(
    r"^\W*(?:protected|read[- ]only|off[- ]limits|no-touch)(?: (?:files|paths|directories|areas|zones?))?\W*$"
)
_ASK_FIRST = Phrase(r"^\W*(?:always )?ask (?:first|before)\W*$")
_REDIRECTED = Phrase(
    r"^(?:always )?(?:edit|update|modify|add .{1,50} to) .{0,30}`[^`]+`,? (?:not|never|instead of"
    r"|rather than) (?:in |to )?"
)
_KEPT_OUT = Phrase(
    r"(?:always )?(?:exclude|keep|leave) (?P<objects>.{3,120}?) (?:from|out of) (?:all |any |the )?(?:commits?|git"
    r"|version control)\b"
)
_GENERATED_SUBJECT = Phrase(r"(?P<objects>.{3,120}?) (?:is|are) (?:auto-?|automatically )?generated\b")
_EDIT_THE_SOURCE = Phrase(
    r"\b(?:edit|change|modify) [^.;]{3,80}(?:\binstead\b|, not\b)|\b(?:edits|changes) (?:\w+ ){1,3}(?:overwritten|lost)"
)
_ONE_LOCALE = Phrase(r"\bonly (?:edit|update|modify|add|change)\b|\b(?:edit|update|modify|change) only\b")
_LOCK_FILES = ("*.lock", "package-lock.json", "pnpm-lock.yaml", "bun.lockb", "go.sum")
_GENERATED = ("{generated,__generated__}/", "*.{gen,generated,pb,g}.*", "*_{pb2,generated}.*", "zz_generated*")
_KINDS = (
    (r"lock ?files?", _LOCK_FILES, "lock files"),
    (r"(?:auto-?)?generated(?: [\w-]+){0,2}", _GENERATED, "files whose name says that they are generated"),
    (r"vendor(?:ed)?(?: \w+)?|third-party code", ("{vendor,third_party}/",), "vendored files"),
    (r"changelogs?(?: entries)?", ("CHANGELOG.md",), "CHANGELOG.md"),
    (r"readme", ("README.md",), "README.md"),
    (r"licen[sc]e", ("LICENSE*",), "the licence"),
    (r"node_modules", ("node_modules/",), "node_modules"),
    (r"(?:build|compiled) (?:outputs?|artifacts)", ("dist/", "./build/**"), "build output"),
    (r"global (?:styles|css|stylesheets?)", ("{global,globals}.{css,scss}",), "global styles"),
    (r"(?:test )?(?:mock|fixture)s?", ("{mocks,__mocks__,fixtures,__fixtures__}/",), "mocks and fixtures"),
    (r"cursor rules", (".cursor/rules/**", ".cursorrules"), "Cursor rules"),
    (
        r"(?:\w+ )?migrations?",
        ("**/{migrations,migrate,versions}/**/*.{sql,py,rb}", "**/migrations/**/*.{ts,js,php}", "**/drizzle/*.sql"),
        "existing migrations",
    ),
    (r"(?:eslint|lint(?:er)?)\b.*\bconfig\w*", (".eslintrc*", "eslint.config.*"), "the ESLint configuration"),
    (r"prettier\b.*\bconfig\w*", (".prettierrc*", "prettier.config.*"), "the Prettier configuration"),
    (r"typescript\b.*\bconfig\w*|tsconfig", ("tsconfig*.json",), "the TypeScript configuration"),
    (
        r"(?:ci|ci/cd|github(?: actions)?) (?:workflows?|config\w*|pipelines?)",
        (".github/workflows/**",),
        "CI workflows",
    ),
    (r"(?:failing )?tests", ("@tests",), "test files"),
    (r"(?:test )?snapshot(?:s| files)", ("*.snap",), "snapshots"),
)
_KIND = Phrase("|".join(f"({wording})$" for wording, _, _ in _KINDS))
_AROUND_KIND = Phrase(
    r"\b(?:the|an?|any|existing|already|applied|old|committed|merged|root|manually|directly|by hand|yourself"
    r"|ever)\b[ -]?"
    r"|(?<!lock )(?<!snapshot )\bfiles?\b|\b(?:edits|changes) to |[.!]"
)
_ASIDE = Phrase(r" \((?!`|e\.g)[^()]*\)")
_PARTS = Phrase(r"\b(?:versions?|fields?|sections?|blocks?|tables?|values?|keys?|entry|lines?|lists?)\b")
_ROOT_PATH = Phrase(r"\b(?:root|top-level) `(?=\w)")
_SUBJECT = Phrase(r"\W*(.{3,80}?) (?:is|are) ")
_ITEM = Phrase(r",? (?:or|and|nor) |, ")


class _Ban(NamedTuple):
    verbs: list[str]
    lead: str
    """The words before it."""
    objects: str
    later: str


def read_protected_paths(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    for ban in _find_bans(passage):
        exceptions = [find_paths(each) for each in list_open_exceptions(passage)]
        if ban.verbs and all(exceptions) and _is_firm(passage, ban):
            exempt = [to_path_pattern(each) for group in exceptions for each in group]
            yield from (allow_generators(passage, each) for each in _protect(statement, ban, exempt))
    yield from _protect_other_locales(passage)


def read_protected_items(statement: Statement) -> Iterator[RuleDefinition]:
    """Read a path that is listed under words such as "Do not edit:"."""
    passage = statement.passage
    if not passage.body.startswith("`") or passage.preceding or not (passage.is_item or passage.kind == "row"):
        return
    above = passage.lead_ins[-1].text if passage.lead_ins else "".join(passage.headings[-1:])
    if passage.headings and MADE.search(above) and above.lower().startswith("these") and not any(_parse_bans(above)):
        above = passage.headings[-1]  # As in "These are generated:" under "Never edit generated files".
    is_protected = _PROTECTED_LIST.match(above)
    ban = _Ban(["edit", "create"], "", "", "") if is_protected else next(_parse_bans(above), None)
    if not ban or not _is_firm(passage, ban) or list_open_exceptions(passage) or not _introduces_files(ban.objects):
        return
    paths, remark = _find_subjects(_CLAUSE_END.cut(passage.body)[0]), passage.body
    is_part = _PARTS.search(mask_spans(_CLAUSE_END.cut(_ASIDE.remove(remark))[0]))
    if (
        paths
        and not is_part
        and not re.search(r"(?i)\b(?:only|unless|except|section|block|edit th|source of truth)", remark)
    ):
        yield allow_generators(passage, build_protection(ban.verbs, [to_path_pattern(each) for each in paths], "", []))


def _introduces_files(objects: str) -> bool:
    objects = re.sub("^(?:edits|changes) to ", "", objects)
    return bool(
        _PRONOUN.match(objects)
        or re.fullmatch(r"(?:[\w/-]+ ){0,3}(?:files|directories|folders)(?: \w+){0,2}\W*", objects)
    )


def _list_verbs(words: str) -> list[str]:
    return [verb for wording, verbs in _STEP_VERBS if wording.search(words) for verb in verbs]


def _build_ban(text: str, match: re.Match[str]) -> _Ban:
    objects, later = _CLAUSE_END.cut(_ASIDE.regex.sub("", text[match.end() :]))
    return _Ban(_list_verbs(match["verbs"]), text[: match.start()], objects.strip(" ."), later)


def _parse_bans(text: str) -> Iterator[_Ban]:
    masked = mask_spans(text)
    for match in (*_ACTIVE.regex.finditer(masked), *_NO_CHANGES.regex.finditer(masked)):
        yield _build_ban(text, match)
    for match in _PASSIVE.regex.finditer(masked):
        lead, (rest, later) = text[: match.start()], _CLAUSE_END.cut(text[match.end() :])
        subject = re.sub(r"(?i)^\W*(?:treat|leave|keep) ", "", _CLAUSE_END.split(lead)[-1])
        subject = re.split(r" (?:is|are|contains?|holds?) ", subject)[0]
        is_bare_remark = not match["verbs"] and not match[0][0].isalpha() and match[0][0] != " "
        if not _LIMIT.search(_remove_permission(rest)) and (not is_bare_remark or re.fullmatch(r"\W*`[^`]+/` ?", lead)):
            yield _Ban(_list_verbs(match["verbs"] or "edit"), lead.removesuffix(subject), subject.strip(), later)


def _find_bans(passage: Passage) -> Iterator[_Ban]:
    text = passage.text
    bans = list(_parse_bans(text))
    is_marked = passage.polarity == "dont" or any(map(_ASK_FIRST.match, passage.context[:2]))
    if is_marked and not bans and (match := _LISTED.match(mask_spans(passage.body))):
        bans.append(_build_ban(passage.body, match))
    if (match := _REDIRECTED.match(passage.body)) and re.search(
        "(?i)changelog|generated|dist", passage.body[match.end() :]
    ):
        bans.append(_Ban(["edit"], "", _CLAUSE_END.cut(passage.body[match.end() :])[0].strip(" ."), ""))
    if match := _KEPT_OUT.match(mask_spans(passage.body)):
        bans.append(_Ban(["commit"], "", passage.body[slice(*match.span("objects"))], ""))
    if not bans and (match := _GENERATED_SUBJECT.match(passage.body)):
        rest = " ".join([passage.body[match.end() :], *(each.body for each in passage.following[:2])])
        if _EDIT_THE_SOURCE.search(rest):
            bans.append(_Ban(["edit"], "", match["objects"], ""))
    yield from bans


def _remove_permission(text: str) -> str:
    match = re.search(r"(?i),? ?\b(?:unless|without|until)\b.*", text)
    return text[: match.start()] if match and is_user_permission(match[0]) else text


def _is_firm(passage: Passage, ban: _Ban) -> bool:
    """Tell whether nothing before or after a ban makes it a matter of the occasion."""
    above = [each.body for each in passage.lead_ins] + [*passage.headings[-1:]]
    above += [each.body for each in passage.preceding[-1:] if each.body.startswith("If ")]
    lead = "" if ban.lead.endswith("(") else ban.lead
    lead = re.sub(r"(?i)^when (?:adding|creating|writing) [^,]*migration[^,]*,", "", lead)
    conditions = [_USUAL_WORK.remove(mask_spans(each)) for each in (lead, *above)]
    return not (
        any(
            _OPENING_LIMIT.search(each)
            and not re.match(r"(?i)when (?:work|edit|mak)ing (?:in this|code|changes)", each)
            for each in conditions
        )
        or is_hedged(f"{_CLAUSE_END.split(lead)[-1]} {ban.objects}")
        or any(_ESCAPE.match(each) for each in (ban.later, *(each.body for each in passage.following[:2])))
    )


def _protect(statement: Statement, ban: _Ban, exempt: list[str]) -> Iterator[RuleDefinition]:
    objects = re.sub(r",? \(?(?:except|other than) .*", "", _remove_permission(ban.objects))
    objects = re.sub(
        r"`([\w.*-]+)`(?= (?:director|folder|crate|package|submodule))|`(dist|vendor)`", r"`\1\2/`", objects
    )
    if "touch" in statement.words:  # A name with a hyphen is no identifier, so it names a package.
        objects = re.sub(r"^(?:the )?`([a-z]+(?:-[a-z]+)+)`(?=,|$)", r"`\1/`", objects)
    objects = _ROOT_PATH.regex.sub("`./", _USUAL_WORK.remove(objects)).strip()
    verbs, objects = ban.verbs, re.sub("^(?:changes|edits) to (?=them|it)", "", objects)
    if _LIMIT.search(mask_spans(objects)):
        return
    paths = _find_named_paths(objects, verbs) or _find_meant_paths(statement.passage, ban, objects)
    if paths and (verbs != ["create"] or "/" in paths[0]):
        is_for_old = "existing" in list_words(objects) or any("migrat" in each for each in paths)
        own = [each for each in verbs if each != "create" or not is_for_old]
        yield build_protection(own, [to_path_pattern(each) for each in paths], "", exempt)
    if verbs == ["commit"] and not paths and re.search(r"secret|credential|keys", objects):
        yield build_protection(verbs, [".env", ".env.local"], "", exempt)
    if (
        not paths
        and re.fullmatch(r"(?:it|them)?(?: ?(?:manually|directly|by hand))?", objects)
        and (subject := _SUBJECT.match(_ASIDE.remove(ban.lead)))
    ):
        objects = re.sub(r"(?i)generated (?=migrations)| \([^()]*\)", "", subject[1])
    items = _ITEM.split(objects)
    if "read" in verbs or (paths and "generated" in objects) or _PARTS.search(items[-1]):
        return
    for item in items:
        item += " config" * ("config" in items[-1] and item.lower() in ("eslint", "prettier", "typescript"))
        match = _KIND.match(" ".join(_AROUND_KIND.remove(item).split()))
        _, patterns, name = _KINDS[match.lastindex - 1] if match and match.lastindex else ("", (), "")
        is_unclear = verbs == ["create"] or (
            (name == "test files" and verbs != ["delete"])  # Adding a test edits a test file too.
            or (patterns == _GENERATED and {"migration", "migrations"} & statement.words)
            or ("commit" in verbs and name not in ("build output", "node_modules"))
        )
        if patterns and not is_unclear:
            yield build_protection(
                [each for each in verbs if each != "create" or name == "Cursor rules"], list(patterns), name, exempt
            )


def _find_named_paths(objects: str, verbs: list[str]) -> list[str]:
    """List the paths that are meant as a whole. "The version in `package.json`" is only a part of one."""
    paths: list[str] = []
    is_part = False
    for item in _ITEM.split(objects):
        names, place = _CONTAINER.cut(item)
        inner, outer = find_paths(names), find_paths(place)
        if inner and outer:
            paths += [f"{outer[0].rstrip('/*')}/**/{'*' * each.startswith('.')}{each}" for each in inner]
        elif outer:
            words = list_words(names) or ["files"]
            is_narrowed = len(set(words) - _WHOLE - {"any", "the", "all", "existing", "a"}) > 0
            # In "the models in `app/models/`" and "the version in `VERSION`", the words only repeat the path.
            last = outer[0].lower().rstrip("/*").rpartition("/")[2].removesuffix("s")
            is_narrowed = is_narrowed and last not in (each.removesuffix("s") for each in words[-2:])
            is_part = "`" in names or (is_narrowed and not (MADE.search(names) and is_folder(outer[0])))
            paths += [] if is_part else outer
        elif inner and not is_part:
            after = list_words(item.rpartition("`")[2] if "`" in item else item.rpartition(inner[-1])[2])
            paths += inner if not after or after[0] in _WHOLE or is_folder(inner[-1]) or verbs == ["commit"] else []
    return paths


def _find_meant_paths(passage: Passage, ban: _Ban, objects: str) -> list[str]:
    """Find the files that "it" or "generated files" stands for: those named after it, or the subject before it."""
    if not _introduces_files(objects) or find_paths(objects) or _PARTS.search(objects):
        return []
    if re.match(r"(?::| ?—| -) ?(?:e\.g\.,? )?`", ban.later) and not objects.startswith(("it", "them")):
        return _find_subjects(_CLAUSE_END.cut(ban.later.lstrip(":—- "))[0])
    if (
        not _PRONOUN.match(objects)
        or (ban.verbs == ["read"] and not ban.lead.startswith("`"))
        or (not objects and re.search(r"— \w+, $", ban.lead) and not MADE.search(ban.lead))
        or (passage.children and passage.text.endswith(":"))
    ):
        return []
    earlier = [each.text for each in passage.preceding[-2:]]
    clauses = [clause for text in (*earlier, ban.lead) for clause in _CLAUSE_END.split(text)]
    if objects.startswith(("that file", "this file")):
        named = [each for each in find_paths(" ".join(clauses)) if not is_folder(each)]
        if len(named) == 1 and re.search("generat|by hand|manually", f"{clauses} {objects}"):
            return named
    if "generated" in objects:
        clauses = [each for index, each in enumerate(clauses) if MADE.search(" ".join(clauses[index : index + 2]))]
    for clause in reversed(clauses):
        if not MADE.search(" ".join([*clauses, ban.later])) and clause not in (clauses[0], clauses[-1], *clauses[-2:]):
            continue
        paths = [] if _ADVICE.match(clause) else _find_subjects(clause)
        opening = (
            list_words(clause.partition("`")[0] if "`" in clause else clause.partition(paths[0].removeprefix("./"))[0])
            if paths
            else []
        )
        is_subject = not _CONTAINER.search(" ".join(opening)) or _WHOLE.issuperset(set(opening) - {"the", "all"})
        is_subject = is_subject and len(opening) < 5 and not _OPENING_LIMIT.search(clause)
        if paths and (is_subject or MADE.search(f"{clause} {objects} {ban.later}")) and "section" not in clause:
            return [each for each in paths if not any(other != each and other.startswith(each) for other in paths)]
    above = passage.lead_ins[-1].text if passage.lead_ins else "".join(passage.headings[-1:])
    if (
        passage.lead_ins
        and not passage.preceding
        and not ban.lead.strip()
        and MADE.search(f"{above} {passage.headings[-1:]}")
    ):
        return (
            [each for each in _find_subjects(passage.lead_ins[-1].paragraph[0].text) if is_folder(each)]
            if passage.lead_ins[-1].paragraph
            else []
        )
    is_titled = not any(map(find_paths, clauses)) and not passage.preceding and len(remove_paths(above).split()) < 4
    return find_paths(above) if is_titled and "`" in above and "generated" not in objects else []


def _find_subjects(text: str) -> list[str]:
    """List the paths that a text is about, without those that it says they are made from."""
    text = re.sub(r" \((?:from|by|via|run|see|[+=]) [^()]*\)?", "", text)
    text = _ROOT_PATH.regex.sub("`./", text)
    text = re.split(r" lives? in (?=`[^`]+/`)", text)[-1]
    return [each for each in find_paths(_SOURCE.cut(text)[0]) if " " not in each]


def _protect_other_locales(passage: Passage) -> Iterator[RuleDefinition]:
    """Read "only edit `locales/en.json`" as a ban on the other languages beside it."""
    paths = find_paths(passage.text) if _ONE_LOCALE.search(passage.text) and passage.polarity != "dont" else []
    match = (
        re.match(r"(.*(?:locales?|i18n|l10n|lang|translations|messages))/(en(?:[-_]US)?)\b", paths[0])
        if paths
        else None
    )
    if match and not _OPENING_LIMIT.search(passage.text):
        step = StepDefinition(
            f"write **/{match[1].lstrip('./')}/**",
            has=r"/[a-z]{2}(?:[-_]\w+)?[./]",
            lacks=rf"/{match[2]}[./]",
            part="path",
        )
        reading = f"Never edit a language other than {match[2]} in {match[1]}/"
        yield RuleDefinition(id="other languages", must_not=step, applies="write *", reading=reading)
