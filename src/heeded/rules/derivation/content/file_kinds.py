"""The kinds of files that orders name in words, and how a path shows each of them."""

import re
from typing import NamedTuple

from heeded.rules.derivation.content.clauses import Phrase

TEST_FILE = (
    r"(?:^|/)test_[^/]*\.py$|_test\.(?:py|dart|exs)$|[._-](?:test|spec|cy)\.[cm]?[jt]sx?$|_spec\.rb$|(?:^"
    r"|/)tests/[^/]+\.rs$|Tests?\.(?:java"
    r"|kt|cs|php|swift)$"
)
OTHER_TESTS = r"(?i)e2e|integration|playwright|cypress|smoke|acceptance|bench|\.cy\."
TEST_FOLDER = r"(?i)(?:^|/)(?:_*[\w.-]*tests?_*|specs?|e2e|cypress|playwright|testing)/"
_STANDARD_DOCS = (
    r"(?:^|/)(?:\.|(?:README|CLAUDE|AGENTS|GEMINI|CHANGE|CONTRIBUT|LICEN|SECURITY|CODE_OF|SKILL|NOTICE|RELEASE|TODO"
    r"|ROADMAP)[^/]*$"
    r"|(?:skills|agents|commands|changelog\.d|plans?|specs|tests?|fixtures|examples|content|blog|prompts|templates)/)"
)
DOCS_FOLDER = r"(?i)(?:^|/)[\w-]*(?:docs?|website|wiki)/"


class FileKind(NamedTuple):
    name: str
    wording: Phrase
    pattern: str
    """Matches the path of a file that is surely of this kind."""
    exempt: str = ""
    code: str = ""
    """Matches the text of such a file, where its name does not tell."""


def name_role(word: str) -> FileKind:
    """A service is a source file that is called one, as in `user.service.ts`, `user_service.py` or `UserService.kt`."""
    pattern = rf"(?:[._-]{word}|[a-z]{word.title()})\.(?:[jt]sx?|vue|py|rb|php|java|kt|cs|go|dart|swift)$"
    name = re.sub("y$", "ie", word) + "s"
    return FileKind(name, Phrase(rf"\b(?:{word}|{name})\b"), pattern, rf"(?i)test|spec|(?:^|/)(?:{word}|{name})/")


KINDS = (
    FileKind(
        "end-to-end tests",
        Phrase(r"\b(?:e2e|end-to-end|playwright|cypress)(?:(?: \w+)? (?:tests?|specs?))?\b"),
        r"(?i)(?:e2e|cypress).*(?:test|spec|cy)[^/]*$|(?:test_|\.)e2e[^/]*$|\.cy\.\w+$",
    ),
    FileKind(
        "tests", Phrase(r"\bunit(?: tests)?(?: and |/| or | & )integration tests?\b"), TEST_FILE, r"(?i)e2e|\.cy\."
    ),
    FileKind(
        "integration tests",
        Phrase(r"\bintegration tests?\b"),
        r"(?i)test_[^/]*integration[^/]*$|integration[._-](?:test|spec)[^/]*$",
    ),
    FileKind("unit tests", Phrase(r"\bunit tests?\b"), TEST_FILE, OTHER_TESTS),
    FileKind(
        "fixtures",
        Phrase(r"\b(?:test )?fixtures?\b|\btest data\b"),
        r"(?i)fixture[^/]*\.(?:json|ya?ml|csv|xml|txt)$",
        "fixtures/",
    ),
    FileKind("tests", Phrase(r"\btests?\b"), TEST_FILE, OTHER_TESTS),
    FileKind(
        "scratch files",
        Phrase(
            r"\b(?:(?:temporary|temp|scratch|one-off|ad-hoc|throwaway|debug(?:ging)?|local-only)\W+(?:or "
            r"|and )?)+(?:\w+ )?(?:files?|scripts?|output|work)\b"
        ),
        r"(?i)(?:^|/)(?:tmp|temp|scratch|debug|repro|probe)[_.-][^/]*$|^(?:check|try|verify|test)[_-][^/]*\.(?:py|sh"
        r"|m?[jt]s)$",
    ),
    FileKind(
        "plans",
        Phrase(r"\b(?:implementation )?plan(?:s|ning)?(?: doc(?:ument)?s?)?\b"),
        r"(?i)(?:^|[/_-])plans?(?:[/_-].*)?\.md$",
        r"(?:^|/)\.",
    ),
    FileKind(
        "decision records",
        Phrase(r"\badrs?\b|\b(?:architecture )?decision records?\b"),
        r"(?i)(?:^|[/_-])(?:adrs?|decisions?)[/_-].*\.md$",
    ),
    FileKind(
        "designs",
        Phrase(r"\b(?:design (?:doc(?:ument)?s?|specs?)|rfcs?)\b"),
        r"(?i)(?:^|[/_-])(?:design|rfc)s?(?:[_-][^/]*)?\.md$",
    ),
    FileKind(
        "documents", Phrase(r"\b(?:documentation|docs|documents|markdown|mdx)\b"), r"\.(?:mdx?|rst)$", _STANDARD_DOCS
    ),
    FileKind("benchmarks", Phrase(r"\bbenchmarks?\b"), r"(?:^|/)bench(?:mark)?_[^/]*$|[._]bench\.\w+$"),
    FileKind("migrations", Phrase(r"\bmigrations?\b"), r"(?:^|/)V?\d{3,}[_-][^/]*\.(?:sql|py|rb|[jt]s)$|\.up\.sql$"),
    FileKind("scripts", Phrase(r"\bscripts?\b"), r"^[^/]*\.sh$"),
    FileKind("translations", Phrase(r"\btranslations\b"), r"(?:^|/)(?:locales?|translations)/.*\.(?:json|ya?ml|po)$"),
    FileKind("notebooks", Phrase(r"\bnotebooks?\b"), r"\.ipynb$"),
    FileKind("skills", Phrase(r"\bskills?\b"), r"(?:^|/)SKILL\.md$", r"(?:^|/)(?:\.\w+|tests?|fixtures)/"),
    FileKind("stories", Phrase(r"\bstories\b"), r"\.stories\.\w+$"),
    FileKind(
        "images",
        Phrase(r"\b(?:images|screenshots)\b"),
        r"\.(?:png|jpe?g|gif|webp|svg)$",
        r"(?i)snap|test|icon|public/|assets/",
    ),
    FileKind("protocol files", Phrase(r"\bproto(?:s|buf)?(?: definitions)?\b"), r"\.proto$"),
    FileKind(
        "examples",
        Phrase(r"\bexamples\b"),
        r"(?:^|/)(?:example|demo)[_-][^/]*$|[_-](?:example|demo)\.\w+$",
        "(?i)test|fixture",
    ),
    FileKind(
        "components",
        Phrase(r"\b(?:react |ui )?components?\b"),
        r"(?:^|/)[A-Z][a-z]\w*\.(?:[jt]sx|vue|svelte)$",
        r"(?:^|/)(?:_?components|pages|app|routes|views|screens|features|contexts?|providers|layouts)/|App\.|Page\.",
    ),
    FileKind(
        "hooks",
        Phrase(r"\b(?:(?:custom|react) )*(?:hooks|composables)\b"),
        r"(?:^|/)use(?:[A-Z]|-)[\w-]*\.tsx?$",
        "(?:^|/)(?:hooks|composables)/|[sS]tore",
    ),
    FileKind("pages", Phrase(r"\bpages\b"), r"(?:^|/)src/pages/[^/]*\.[jt]sx$|[a-z]Page\.(?:[jt]sx|vue)$"),
    FileKind(
        "table definitions",
        Phrase(r"\b(?:tables|table definitions|(?:database|db|drizzle) schemas?)\b"),
        r"\.[jt]s$",
        "(?i)test|spec|schema",
        r"\b(?:pg|mysql|sqlite)Table\(",
    ),
    FileKind(
        "commands",
        Phrase(r"\b(?:tauri )?commands$"),
        r"\.rs$|Command\.\w+$",
        "(?i)test",
        r"#\[tauri::command|class \w+Command\b",
    ),
    FileKind(
        "routes",
        Phrase(r"\b(?:api )?(?:routes|routers|endpoints|route handlers)\b"),
        r"\.(?:py|[jt]s)$",
        r"(?i)test|spec|example|(?:^|/)(?:main|app|index|server)\.|rout\w+/",
        r"\bAPIRouter\(|\bBlueprint\(|\bexpress\.Router\(",
    ),
    FileKind(
        "source files", Phrase(r"^all (?:source )?code\b|\bsource code\b"), r"^(?:src|lib)/.*\.(?:[jt]sx?|py|rs|go)$"
    ),
    *map(name_role, ("service", "controller", "store", "repository", "handler", "model", "schema", "middleware")),
)
DEFINITIONS = (
    FileKind(
        "error types",
        Phrase(r"\b(?:custom )?(?:error|exception) (?:types|classes)\b|\bcustom (?:errors|exceptions)\b"),
        "*.{py,ts,js}",
        code=r"\bclass \w+(?:Error|Exception)\b",
    ),
    FileKind(
        "exported types",
        Phrase(r"\b(?:(?:interfaces|types|type (?:aliases|definitions))(?:/| and )?)+"),
        "*.ts",
        code=r"^export (?:interface|type) \w",
    ),
    FileKind(
        "database models",
        Phrase(r"\b(?:database|db|orm|sqlalchemy) models\b"),
        "*.py",
        code=r"__tablename__|\(models\.Model\)",
    ),
    FileKind("IPC handlers", Phrase(r"\bipc handlers\b"), "*.{ts,js}", code=r"\bipcMain\.(?:handle|on)\("),
)
"""Kinds of code that can be added to any file. The `pattern` of each is a path pattern."""
