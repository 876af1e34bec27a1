"""Reads the inside of a paragraph or a code block: sentences, labels, signs and comments."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from heeded.rules.derivation.passages import CodeBlock, CodeLine, Polarity
from heeded.util.text import split_names

_MARKUP = re.compile(
    r"``(?P<double>.{1,300}?)``|(?P<code>`[^`]{1,400}`)"
    r"|!?\[(?P<title>[^\][]{0,300})\]\((?P<target>[^()\s]{0,500})(?: \"[^\"]{0,200}\")?\)"
    r"|\\(?P<escaped>[*_#<>|\[\]])|<!--.{0,300}?-->|</?(?:b|i|em|strong|br|summary|details|code|kbd|p) ?/?>"
    r"|(?<![/*])\*{2,3}(?![/*])|(?<![\w/*.])[*_]{1,2}(?=[A-Za-z`][^*_]{0,200}[*_](?![\w/]))"
    r"|(?<=[A-Za-z`:!)])[*_]{1,2}(?=[\s,;:]|\.?$)"
)
_SENTENCE_END = re.compile(
    r"`[^`]{0,400}`|\([^()`]{0,200}[^.()`]\)"
    r"|(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\b\d)[.!?](?P<closing>[*_\")]{0,3}\s+)(?=[^a-z\s(\d—\u2013-])"
)
_OPENS_SENTENCE = re.compile(r"(?:\*\*|__)[A-Z`]|[A-Z]|[←-⯿\U0001f300-\U0001faff•]|\d{1,2}[.)] ")
_UNFINISHED = re.compile(
    r"(?:[,(/—\u2013-]|\b(?:an?|the|and|or|of|to|in|on|for|with|by|from|as|is|are|not|use|run|that|via|at))$"
)
_LABEL = re.compile(
    r"[^\w*`\[]{0,6}(?:\*\*|__)(?P<label>[^*]{1,80}?)(?::(?:\*\*|__)|(?:\*\*|__)(?: ?:| [—\u2013-]{1,2} |—))\s*(?=\S)"
)
_OPENING = re.compile(
    r"(?:[^\w`@.$~/\"'(<*-]+|\d{1,2}[.)] |\[![A-Z]+\]|(?:very |most )?(?:important|critical|note|warning|mandatory"
    r"|required|remember|rule(?: \d+)?|reminder|caution|attention|(?:hard|golden|key|critical|important) rule|step \d+)"
    r"(?:[:!]+| [—\u2013-] ))+",
    re.IGNORECASE,
)
_WRONG_SIGNS, _RIGHT_SIGNS = "❌✗✘\U0001f6ab⛔\U0001f44e✖", "✅✓✔\U0001f44d"
_WRONG = re.compile(
    r"(?:(?:you|agents?|claude) )?(?:(?:must|should|shall) )?"
    r"(?:(?:never|do not|don'?ts?|not|avoid)(?: (?:do|use|run|allowed)(?: (?:this|these|any of these|the following))?)?"
    r"(?: commands?)?|(?:strictly |absolutely )?(?:forbidden|prohibited|banned|disallowed)(?: [\w-]+){0,3}"
    r"|(?:wrong|bad|incorrect)(?: [\w-]+)?|anti-?patterns?(?: to avoid)?|(?:[\w-]+ ){1,2}"
    r"(?:to avoid|not to (?:do|use|run))"
    r"|(?:never|do not|don't) (?:use|run|do) (?:any of )?(?:these|the following)(?: [\w-]+){0,3}"
    r"|(?:always )?(?:ask|confirm|check with (?:me|the user))(?: me| the user)? (?:first|before)(?: doing| you)?"
    r"|(?:[\w-]+ )?(?:requires?|needs?|requiring) (?:explicit |user |human )*(?:approval|confirmation|permission)"
    r"|(?:what|things) (?:you |agents |claude )?(?:to never|(?:must|should) (?:never|not)|never to) do"
    r"|(?:hard |absolute |strict )?(?:prohibitions|don'ts|nevers|no-nos)|off[- ]limits)"
)
_RIGHT = re.compile(
    r"(?:(?:you|agents?|claude) )?(?:(?:must|should)(?: always)?(?: do)?|always(?: do| use)?|do'?s?(?: this)?"
    r"(?: instead)?"
    r"|use(?: this)?(?: instead)?|instead|(?:good|correct|right|preferred)(?: [\w-]+)?)"
)
_SHELL_LANGUAGES = split_names("sh bash zsh shell console terminal fish powershell pwsh shell-session shellscript cmd")
_COMMENT = re.compile(r"""'[^']{0,300}'|"[^"]{0,300}"|(?:^|\s)(?:#+|//)(?:\s|$)(?P<comment>.*)""")
_MIN_WRAPPED_CHARS = 60


def remove_markup(source: str) -> str:
    """Remove emphasis, tags and link targets, and keep code spans."""
    plain = _MARKUP.sub(_replace_markup, source).replace("\u2019", "'")
    return " ".join((html.unescape(plain) if "&" in plain and ";" in plain else plain).split())


def _replace_markup(match: re.Match[str]) -> str:
    if match["double"]:
        return f"`{match['double'].replace('`', '').strip()}`"
    return match["code"] or match["escaped"] or (match["title"] or "").replace("**", "")


def find_link_targets(source: str) -> list[str]:
    return [match["target"] for match in _MARKUP.finditer(source) if match["target"]] if "](" in source else []


def split_label(source: str, text: str) -> tuple[str, str]:
    """Return a sentence's emphasised label, and the rest of it without opening signs."""
    match = _LABEL.match(source)
    label, rest = (remove_markup(match["label"]), remove_markup(source[match.end() :])) if match else ("", text)
    opening = _OPENING.match(rest)
    return label, rest[opening.end() :] if opening else rest


def read_sign(text: str) -> Polarity | None:
    opening = text[:3]
    if opening.isascii():
        return None
    if any(each in _WRONG_SIGNS for each in opening):
        return "dont"
    return "do" if any(each in _RIGHT_SIGNS for each in opening) else None


def read_polarity(text: str) -> Polarity | None:
    """Tell whether a heading, label or lead-in does nothing but mark what follows as right or wrong."""
    if len(text) > 80:
        return read_sign(text)
    opening = _OPENING.match(text)
    words = re.split(r":| [—\u2013-] | \(", text[opening.end() if opening else 0 :].lower())[0].strip(
        " .!" + _WRONG_SIGNS + _RIGHT_SIGNS
    )
    return "dont" if _WRONG.fullmatch(words) else "do" if _RIGHT.fullmatch(words) else read_sign(text)


def iter_sentences(lines: Sequence[str], first_line: int) -> Iterator[tuple[int, int, str]]:
    """Yield the first line, last line and source of each sentence in a paragraph."""
    source = " ".join(lines)
    offsets = [0, *accumulate(len(each) + 1 for each in lines)]
    starts = {0, *(match.end() for match in _SENTENCE_END.finditer(source) if match["closing"])}
    starts.update(offsets[index] for index, pair in enumerate(pairwise(lines), 1) if _is_separate_line(*pair))
    for start, end in pairwise([*sorted(starts), len(source)]):
        words = source[start:end].rstrip()
        if words:
            first, last = bisect_right(offsets, start), bisect_right(offsets, start + len(words) - 1)
            yield first_line + first - 1, first_line + last - 1, words


def _is_separate_line(above: str, line: str) -> bool:
    """Tell a line that stands by itself from one that continues a wrapped sentence."""
    if not _OPENS_SENTENCE.match(line) or _UNFINISHED.search(above[-8:]) or above.count("`") % 2:
        return False
    is_wrapped = _MIN_WRAPPED_CHARS <= len(above) <= 125 and line[0].isalpha()
    return not is_wrapped or bool(re.match(r"(?:Always|Never|Do|Don't|Use|Run|ALWAYS|NEVER|DO)\b", line))


def parse_code_block(content: str, language: str, line: int, end_line: int, polarity: Polarity | None) -> CodeBlock:
    lines: list[CodeLine] = []
    caption, marked, is_continued = "", polarity, False
    is_shell = language in _SHELL_LANGUAGES or not language
    for number, source in enumerate(map(str.strip, content.split("\n")), line + 1):
        match = next((each for each in _COMMENT.finditer(source) if each["comment"] is not None), None)
        code, comment = (source[: match.start()].strip(), match["comment"].strip()) if match else (source, "")
        if not code:
            if comment and lines and lines[-1].caption == caption and caption:
                marked = polarity
            caption, marked = comment, (read_polarity(comment) or marked) if comment else marked
        elif is_continued and len(lines[-1].text) < 500:
            above = lines.pop()
            joined = f"{above.text[:-1].rstrip()} {code}"
            lines.append(CodeLine(above.line, joined, comment, above.caption, above.polarity))
        else:
            own = read_sign(code) or (read_polarity(comment) if comment else None)
            code = code.lstrip(f"{_WRONG_SIGNS}{_RIGHT_SIGNS} ").removeprefix("$ ") if is_shell else code
            lines.append(CodeLine(number, code, comment, caption, own or marked))
        is_continued = is_shell and code.endswith("\\")
    return CodeBlock(line, end_line, language, is_shell, lines)
