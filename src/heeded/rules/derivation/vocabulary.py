"""Words that every reader needs: what a code span names, which files a language has, and what softens an order."""

import re

from heeded.rules.derivation.passages import Passage
from heeded.util.text import split_names

PROGRAMS = split_names(
    "git gh glab jj svn hg gt npm npx yarn pnpm pnpx bun bunx deno node tsx ts-node corepack nvm vp poe pip pip3 pipx "
    "pipenv uv "
    "uvx poetry pdm hatch conda mamba pixi rye python python3 virtualenv pytest tox nox ruff black isort flake8 pylint "
    "mypy pyright ty cargo rustc rustfmt rustup go gofmt gofumpt goimports golangci-lint make just task mise cmake "
    "ctest "
    "ninja meson bazel buck2 gradle gradlew mvn mvnw sbt dotnet msbuild swift swiftlint swiftformat xcodebuild xcrun "
    "pod "
    "flutter dart fvm melos ruby gem bundle rake rails rspec rubocop php composer phpunit phpstan pest mix zig cabal "
    "stack lake docker docker-compose podman kubectl helm terraform tofu pulumi ansible ansible-playbook aws gcloud az "
    "cdk wrangler vercel netlify fly flyctl heroku firebase supabase prisma drizzle-kit alembic psql mysql sqlite3 "
    "eslint prettier biome oxlint oxfmt tsc jest vitest mocha playwright cypress vite webpack next turbo nx lerna ng "
    "expo eas pre-commit prek lefthook clang-format clang-tidy shellcheck shfmt curl wget ssh scp rsync sudo rm mv cp "
    "cd ls cat head tail grep egrep rg ag find fd sed awk jq yq perl xargs tee sleep kill pkill killall chmod chown "
    "mkdir touch echo bash sh zsh source timeout nohup tmux brew apt apt-get nix direnv ast-grep tree trash systemctl"
)
LANGUAGE_GLOBS = {
    "typescript": "*.{ts,tsx,mts,cts}",
    "javascript": "*.{js,jsx,mjs,cjs}",
    "python": "*.{py,pyi}",
    "rust": "*.rs",
    "go": "*.go",
    "golang": "*.go",
    "java": "*.java",
    "kotlin": "*.{kt,kts}",
    "swift": "*.swift",
    "ruby": "*.rb",
    "php": "*.php",
    "c#": "*.cs",
    "c++": "*.{cpp,cc,cxx,hpp,hh,h}",
    "dart": "*.dart",
    "elixir": "*.{ex,exs}",
    "scala": "*.scala",
    "lua": "*.lua",
    "zig": "*.zig",
    "shell": "*.{sh,bash}",
    "bash": "*.{sh,bash}",
    "sql": "*.sql",
    "css": "*.{css,scss,sass,less}",
    "html": "*.html",
    "vue": "*.vue",
    "svelte": "*.svelte",
    "markdown": "*.{md,mdx}",
    "yaml": "*.{yml,yaml}",
    "terraform": "*.tf",
    "proto": "*.proto",
    "protobuf": "*.proto",
}
NEGATION = r"(?:never(?: ever)?|(?:do|must|should|shall|may) not(?: ever)?|(?:do|must|should)n'?t(?: ever)?|avoid)"
"""A pattern for the words that open a prohibition."""

CODE_SPAN = re.compile(r"`([^`]+)`")
PLACEHOLDER = re.compile(r"[<{\[$]|\.\.\.|…|^[A-Z_]{3,}$|path/to|\b(?:foo|xxx|your|my)[-_A-Z]")
_LANGUAGE = re.compile(
    rf"(?<![\w.-])(?:(?i:{'|'.join(re.escape(each) for each in LANGUAGE_GLOBS if each != 'go')})|Go)(?![\w+#-])"
)
_ASSIGNMENTS = re.compile(r"(?:[A-Z][A-Z\d_]*=\S* +)*")
_SCRIPT = re.compile(r"(?:\.{1,2}/|(?:[\w.-]+/)*(?:bin|scripts?)/)[\w./-]*\w|[\w./-]+\.(?:sh|bash|ps1)")
_DATA_FILE = re.compile(r"\.(?:md|json|ya?ml|toml|txt|lock|html|css|env|xml|csv|sql)$")
_PROGRAM_CALL = re.compile(r"[a-z][a-z\d_-]*(?: [a-z][\w:-]*){0,3}(?: --?[a-zA-Z].*| [<\"'].*)?")
_KEYWORDS = split_names(
    "import from export const let var def class fn func function type interface return if else for while try catch "
    "except async await new use pub mod as is not in with using include require struct enum impl public private static "
    "throw raise extends implements unsafe package namespace match case switch select void int string any"
)
_PATH = re.compile(r"[\w.*@~{}\[\],+/-]+")
_EXTENSION = re.compile(
    r"\.(?:mdx?|mdc|rst|txt|jsonc?|ya?ml|toml|lockb?|cfg|ini|env|xml|csv|sql|[cm]?[jt]sx?|pyi?|rs|go|java|kts?|swift"
    r"|rb|php"
    r"|cs|cpp|cc|c|h|hpp|dart|exs?|sh|s?css|html|vue|svelte|proto|tf|prisma|graphqls?|gradle|mod|sum|pbxproj|snap|ipynb"
    r"|nix)$"
)
_KNOWN_FILES = split_names("Makefile Dockerfile Justfile justfile Gemfile Rakefile LICENSE CODEOWNERS README CHANGELOG")
_HEDGE = re.compile(
    r"\b(?:(?<!always )prefer(?:ably|red|s)?|consider(?! (?:the |a |your )?(?:task|work|it|change))|try to|ideally"
    r"|generally|usually|typically|normally|optional(?:ly)?|sparingly|opt-in"
    r"|recommend(?:ed)?|encouraged|discouraged|(?:may|might|can|could)(?! not|not|'t| only)|feel free|by default"
    r"|in general"
    r"|(?:if|when|where|whenever|wherever|as) (?:at all )?(?:possible|practical|feasible|appropriate|needed|necessary"
    r"|applicable|relevant|available|required|reasonable)|unnecessar(?:y|ily)|excessive(?:ly)?|blindly|casually)\b",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:if|when|whenever|while|where|in case|for cases|during|until|once)\b", re.IGNORECASE)
_PERMISSION = re.compile(
    r"\b(?:unless|without|until|except (?:when|if|on|with))\b[^.;]{0,60}?\b"
    r"(?:ask(?:ed|s|ing)?|request(?:ed|s)?|told|tells?"
    r"|instruct(?:ed|s|ions?)|permission|approv(?:al|ed|es)|confirm(?:ation|s|ing)?|consent|says|direct(?:ed|s|ion)"
    r"|authori[sz](?:ed|ation|es)|accepts|discuss(?:ion|ing)|sign-?off|go-ahead|wants|prompt(?:ed|ing)"
    r"|checking with)\b",
    re.IGNORECASE,
)


def find_code_spans(text: str) -> list[str]:
    return CODE_SPAN.findall(text)


def remove_code_spans(text: str) -> str:
    """Empty each code span, so that only the sentence's own words are searched."""
    return CODE_SPAN.sub("``", text)


def is_known_command(span: str) -> bool:
    """Tell whether a span starts with a well-known program or with a script."""
    first = _ASSIGNMENTS.sub("", span, count=1).partition(" ")[0]
    return first in PROGRAMS or bool(_SCRIPT.fullmatch(first) and not _DATA_FILE.search(first))


def is_command(span: str) -> bool:
    """Tell whether a span has the shape of a command. An unknown program needs an argument."""
    rest = _ASSIGNMENTS.sub("", span, count=1)
    first, _, arguments = rest.partition(" ")
    if arguments.startswith(("=", ":=", "(", "{")):
        return False
    return is_known_command(rest) or bool(arguments and first not in _KEYWORDS and _PROGRAM_CALL.fullmatch(rest))


def is_path(span: str) -> bool:
    if not _PATH.fullmatch(span) or (span.startswith("@") and not _EXTENSION.search(span)):
        return False
    return "/" in span or span in _KNOWN_FILES or bool(_EXTENSION.search(span) or re.match(r"\*?\.[a-z]", span))


def find_language_globs(text: str) -> list[str]:
    """List the file patterns of the languages that a text names outside code spans."""
    return list(dict.fromkeys(LANGUAGE_GLOBS[each.lower()] for each in _LANGUAGE.findall(remove_code_spans(text))))


def is_hedged(text: str) -> bool:
    return bool(_HEDGE.search(remove_code_spans(text)))


def is_conditional(text: str) -> bool:
    return bool(_CONDITION.search(remove_code_spans(text)))


def is_user_permission(text: str) -> bool:
    """Tell whether an exception is only "unless the user asks", which the judge allows for in every rule."""
    return bool(_PERMISSION.search(remove_code_spans(text)))


def list_open_exceptions(passage: Passage) -> list[str]:
    """List the exceptions to a passage and its lead-ins that a rule has to state itself."""
    stated = [text for each in (passage, *passage.lead_ins) for text in each.exceptions]
    return [each for each in stated if not is_user_permission(each)]
