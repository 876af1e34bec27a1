"""Reads the choice of a library, which rules out the others that do its job: "Zustand for state"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.catalogue import build_text_ban
from heeded.rules.derivation.content.clauses import Clause, Statement, is_softened, list_words, remove_reason
from heeded.rules.derivation.content.code_style import CODE_WORDS, find_limit, is_stated_as_rule, narrow_by
from heeded.rules.derivation.content.scopes import infer_scope, parse_languages


class _Job(NamedTuple):
    words: str
    """The words for the job. One of them has to be near, unless the library is the object of "use"."""
    languages: str
    modules: str
    """Its libraries, each as the word that names it and, after "=", a pattern for its modules if they differ."""


_JOBS = (
    _Job(
        "icon icons iconography",
        "script vue svelte",
        "lucide=lucide-\\w+ phosphor=@phosphor-icons heroicons=@heroicons tabler=@tabler/icons[\\w-]* "
        "fontawesome=@fortawesome react-icons icons-material=@mui/icons-material",
    ),
    _Job(
        "ui component components primitives development",
        "script",
        "radix=@radix-ui shadcn=@shadcn mui=@mui/material antd chakra=@chakra-ui mantine=@mantine react-bootstrap",
    ),
    _Job(
        "state management global client store stores",
        "script vue",
        "zustand redux=react-redux|redux|@reduxjs jotai recoil mobx pinia vuex",
    ),
    _Job("validation validate schema schemas input runtime", "script", "zod yup joi valibot superstruct"),
    _Job("date dates time handling manipulation", "script", "dayjs date-fns luxon moment"),
    _Job("data fetching server state", "script", "tanstack=@tanstack/react-query swr"),
    _Job("orm database db queries access", "script", "prisma=@prisma/client drizzle=drizzle-orm typeorm sequelize"),
    _Job("cli command commands argument parsing", "script", "commander yargs citty meow"),
    _Job("styling styles css", "script", "tailwind=tailwindcss styled-components emotion=@emotion"),
    _Job("http requests calls client", "py", "httpx aiohttp requests"),
    _Job("cli command commands line", "py", "typer argparse"),
    _Job("dataframe dataframes data", "py", "polars pandas"),
    _Job("state management", "dart", "riverpod=\\w*riverpod bloc=flutter_bloc getx=get"),
)
_PLAIN_WORDS = frozenset(("requests", "moment", "emotion", "tanstack"))
"""These name something else more often than the library."""
_LIBRARIES = [(job, dict(each.partition("=")[::2] for each in job.modules.split())) for job in _JOBS]
_KEYWORDS = frozenset(name for _, names in _LIBRARIES for name in names) - _PLAIN_WORDS
_IMPORTS = {"py": r"^\s*(?:import|from) (?:{})\b", "dart": r"^import 'package:(?:{})/"}
_SCRIPT_IMPORT = r"""\b(?:from |require\()['"](?:{})['"/]"""


def read_library_choice(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    named = statement.words & _KEYWORDS
    for job, modules in _LIBRARIES if named and passage.kind == "sentence" else ():
        chosen = next((each for each in modules if each in named), "")
        clause = next((each for each in statement.demands if chosen in list_words(each.text)), None) if chosen else None
        if clause is None or not _is_choice(statement, clause, job, chosen):
            continue
        # A library that the file names anywhere may have its place beside the chosen one.
        others = [
            module or name
            for name, module in modules.items()
            if not re.search(rf"\b{name}\b" if name != "requests" else "`requests`", passage.outline.lowered)
            and (chosen, name) != ("shadcn", "radix")
        ]
        allowed = CODE_WORDS | set(job.words.split())
        limit = find_limit(re.split(r",| and ", remove_reason(clause.text).lower().partition(chosen)[2])[0])
        scope = narrow_by(infer_scope(statement, clause, allowed), limit, allowed)
        subject, verb, _ = clause.text.partition(" use ")
        scope = narrow_by(scope, subject.rpartition(",")[2], allowed) if verb else scope
        pattern = _IMPORTS.get(job.languages, _SCRIPT_IMPORT).format("|".join(others))
        if scope and others:
            languages = parse_languages(job.languages)
            scope = scope._replace(suffixes=scope.suffixes & languages).without_tests()
            reading = f"Never add an import of a rival of {chosen} to {{files}}"
            if rule := build_text_ban(scope, {languages: pattern}, "uncommented", reading):
                yield rule


def _is_choice(statement: Statement, clause: Clause, job: _Job, name: str) -> bool:
    text = clause.text.lower()
    if is_softened(text.replace("prefer ", ""), clause) or " or " in text or not is_stated_as_rule(statement, clause):
        return False
    # A mere mention, as in a list of the stack, is no order.
    library = rf"`?{name}(?:-react|-orm|\.js)?`?(?![\w/-])"
    is_used = re.search(rf"\b(?:use|prefer) (?:only )?{library}|(?:^|, ){library} (?:\w+ )?(?:only|exclusively)", text)
    is_for_job = re.search(rf"^{library} (?:\w+ )?for |^(?:all|always|validate)\b.* (?:with|via) {library}", text)
    return bool(is_used or (is_for_job and not set(job.words.split()).isdisjoint(list_words(text))))
