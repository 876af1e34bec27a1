"""Picks the things that can be found in code out of the words that a ban lists."""

import re
from typing import NamedTuple

from heeded.rules.derivation.content.catalogue import CatalogueEntry, load_constructs
from heeded.rules.derivation.content.clauses import Phrase, Prohibition, list_words, mask_spans
from heeded.rules.derivation.content.named_code import LIBRARIES
from heeded.util.text import split_names

TAIL = Phrase(
    r" (?:in|inside|within|for|on|when|from|outside|under|to|with|without|as|at|unless|except|that|which|if|where"
    r"|across|during|via|into|by|before|after|while|until|directly|manually|anywhere|just(?= to)|even|yourself"
    r"|elsewhere|between|among|about)\b"
)
_ADJECTIVE = Phrase(
    r"(?:the|an?|any|new|raw|bare|direct|plain|generic|global|native|deprecated|legacy|built-?in|standard|old(?:er)?"
    r"|stdlib|library|use of|using|[\w.]+'s|python|node(?:\.js)?|react|typescript|rust|go|java|php|laravel|browser|css"
    r"|from|(?:barrel )?imports? (?:from|of)|importing(?: from)?|directly|html|calls? to|leftover|stray|manual"
    r"|ad[- ]hoc|naked"
    r"|regular|vanilla|traditional|default|broad|blanket|blocking|synchronous|hand-rolled|low-level|old-style|more"
    r"|obsolete|outdated|unsafe(?= `(?!any))|c-style|either|other|external|third-party|additional|explicit|tailwind"
    r"|debug(?:ging)?(?= `)|scattered|insecure|unseeded|untyped|separate(?= `\w+\()|your own|custom(?= `<)) "
)
"""Words before a thing that describe it. Any other word may pick out some of its uses, as "useless" does."""
_ALSO_WORDS = split_names(
    "requests click logging mock express underscore attrs log json random re time threading got request emotion "
    "bootstrap nose zap commander"
)
_SPAN = Phrase(
    r"(?:`(?P<span>[^`]+)`|(?P<bare>(?-i:[A-Za-z]\w+(?:(?:\.|::)[A-Za-z]\w+)+(?:\(\))?|\w+\(\)|@ts-[a-z-]+|use[A-Z]\w+"
    r"|(?i:eslint[ -]disable)|ts-(?:ignore|nocheck)|noqa"
    rf"|<[a-z]+>|[a-z_]{{3,}}!|(?i:{'|'.join(sorted(LIBRARIES - _ALSO_WORDS))})(?![\w-]))))"
    r"(?P<nouns>(?:[ -](?:types?|keywords?|operators?|statements?|calls?|comments?|directives?|functions?|methods?"
    r"|macros?|hooks?|elements?|tags?|attributes?|decorators?|annotations?|class(?:es)?|syntax|objects?|apis?|casts?"
    r"|variants?|utilit(?:y|ies)|clauses?|blocks?|packages?|librar(?:y|ies)|modules?|imports?|crates?|components?"
    r"|helpers?|facades?|loops?|props?|propert(?:y|ies)|assertions?|usage|access|style|patterns?|prefix(?:es)?|hacks?"
    r"|html|builtins?|constructors?|expressions?|double|dependency|alias(?:es)?|globals?|suppressions?|wrappers?"
    r"|modifiers?|mutations?|manipulation|literals?|chains?|family|and friends|interfaces?|enums?|sdk"
    r"|instances?)\b){0,3})"
)
_EXAMPLES = Phrase(
    r"(?:[\w-]+ ){1,4}?(?:like|such as|e\.g\.,?) (?=`)|(?:[\w-]+ ){1,3}(?:with|via) (?=`\S+(?:\(\)|\*)`)"
)
RESTRICTIVE = Phrase(
    r"\b(?:names?|naming|words?|useless|unnecessary|unneeded|redundant|unused|complex|long|large|deep(?:ly)?|nested"
    r"|multiple|duplicate|empty|broad comments|real|chains|values?|paths?|files?|ambiguous|vague|magic|trivial|obvious"
    r"|simple|many|extra|needed|required|small|short|big|heavy|some|certain|specific|special|sensitive)\b"
)
_NODE_MODULES = Phrase(
    r"(?:from |any )*node(?:\.js)?(?:-only)? (?:apis|built-?ins|(?:built-?in |core )?modules|imports)\b"
)
_LAYER = Phrase(
    r"(\w+) layer\b|(server|client|renderer|backend|frontend|infrastructure|adapters|features|ui|controllers|routes)"
    r"(?: (?:code|modules))?(?=$| (?:in|into|from|for|or)\b|,)"
)
_PACKAGES = {
    "ant design": "antd",
    "material ui": "mui",
    "material-ui": "mui",
    "mui": "mui",
    "chakra ui": "chakra-ui",
    "radix ui": "radix-ui",
    "framer motion": "framer-motion",
    "react router": "react-router",
    "styled components": "styled-components",
    "font awesome": "fortawesome",
    "monaco editor": "monaco-editor",
}
_DIRECTIVES = {"eslint disable": "eslint-disable", "ts-ignore": "@ts-ignore", "ts-nocheck": "@ts-nocheck"}
_SPELLED_OUT = Phrase(rf"(?:{'|'.join(_PACKAGES)})\b")
_PROPER_NAME = Phrase(
    r"(?!apis?\b)(?-i:[A-Z][A-Za-z]{2,}\d?)(?=$|,| (?:or|and|in|into|from|for|directly|dependencies)\b)"
)
_CODE_VERB = Phrase(
    r"(set(?:ting)?|(?:extend|subclass|catch|return|export|apply|spawn)(?:ing)?|inherit from) (?=[^`]{0,12}`)"
)
_SEPARATOR = Phrase(r",? (?:or|and|nor) |, | ?/ ?")


class BannedItem(NamedTuple):
    construct: CatalogueEntry | None
    span: str
    kind: str = ""
    """The words around it that say what it is, such as "crate" or "import from"."""
    is_example: bool = False


def list_items(ban: Prohibition) -> tuple[list[BannedItem], str]:
    """Split "`a`, b or `c` in tests" into the things that are known, and the words that follow them."""
    # A construct's wording may look back at the verb, as in "hardcode colours".
    verb = "hardcode " if ban.verbs & {"hardcode", "commit"} else "import " if "import" in ban.verbs else ""
    text, position = verb + ban.objects, len(verb)
    if ban.form == "listed" and re.search(r" (?:must|should|is|are) ", mask_spans(text)):
        return [], ""
    own_verb = None if ban.verbs or ban.form == "no" else _CODE_VERB.match(text)
    position = own_verb.end() if own_verb else position
    candidates = load_constructs().list_candidates(frozenset(list_words(text)) | {"not"})
    masked = mask_spans(text)
    has_alternatives = ban.form != "no" or " or " in masked
    items = []
    while position < len(text):
        item, end = _match_item(text, position, candidates)
        separator = _SEPARATOR.match(masked, end)
        if item and (separator or end == len(text) or TAIL.match(masked, end) or masked[end:].count(" ") < 3):
            items.append(_add_keyword(item, own_verb[1].lower()) if own_verb else item)
        elif not position and not (ban.verbs or own_verb) and _follows_auxiliary(ban):
            return [], ""  # An unknown verb governs the whole list, as in "do not reorder fields or comments".
        else:
            stops = [each.regex.search(masked, position) for each in (_SEPARATOR, TAIL)]
            end = min((each.start() for each in stops if each), default=len(text))
            separator = _SEPARATOR.match(masked, end)
        if not separator or TAIL.match(masked, separator.end() - 1):
            return items, text[end:]
        if separator[0] == ", " and not has_alternatives and not text.startswith("`", separator.end()):
            break  # As in "no semicolons, single quotes".
        position = separator.end()
    return items, ""


def _follows_auxiliary(ban: Prohibition) -> bool:
    return any(f"{each} {ban.objects}".lower() in ban.clause.text.lower() for each in ("do not", "don't", "never"))


def _add_keyword(item: BannedItem, verb: str) -> BannedItem:
    """Turn "never return `null`" into a ban on `return null`, which leaves its other uses open."""
    keyword = next((each for each in ("return", "catch", "export") if verb.startswith(each)), "")
    if not keyword or (item.construct and keyword == "catch"):
        return item
    return BannedItem(None, f"{keyword} {item.span.strip('`')}")


def list_examples(ban: Prohibition) -> list[BannedItem]:
    """List what stands for a ban in words, as in "no debug output (`console.log`, `debugger`)"."""
    head = TAIL.cut(ban.objects)[0]
    if not 0 < len(head) <= 60 or RESTRICTIVE.search(mask_spans(head)):
        return []
    remarks = [re.sub(r"^(?:e\.g\.|i\.e\.|like|such as),? ", "", each) for each in ban.clause.asides]
    remarks += [ban.clause.later] * bool(re.search(r"\b(?:these|following)\b", head))
    listed = next((each for each in remarks if each.startswith("`")), "")
    if ban.form == "instead" and f"({listed})" not in ban.clause.source.partition(head)[2]:
        return []
    items, tail = list_items(ban._replace(objects=listed, form="never"))
    items = [each for each in items if "`" not in head or "-disable " in each.span]
    return [] if "`" in tail or tail.count(" ") > 1 else [each._replace(is_example=True) for each in items]


def _match_item(text: str, position: int, candidates: list[CatalogueEntry]) -> tuple[BannedItem | None, int]:
    if node := _NODE_MODULES.match(text, position):
        return BannedItem(None, "node:*", "layer"), node.end()
    examples = _EXAMPLES.match(text, position)
    if examples and (RESTRICTIVE.search(examples[0]) or TAIL.search(" " + examples[0].rsplit(" ", 3)[0])):
        examples = None
    starts = [examples.end() if examples else position]
    while adjective := _ADJECTIVE.match(text, starts[-1]):
        starts.append(adjective.end())
    found = [
        (each, match)
        for start in dict.fromkeys((*reversed(starts), position))
        for each in candidates
        if (match := each.phrase.match(text, start))
    ]
    whole = [(each, match) for each, match in found if match[0].count("`") % 2 == 0 and match.end() >= starts[-1]]
    if whole and not any(each in LIBRARIES for each in re.findall(r"from ['\"]([\w-]+)", whole[0][1][0])):
        construct, match = max(whole, key=lambda pair: pair[1].end())
        span = _SPAN.match(text, match.start())
        return BannedItem(construct, match[0]), max(match.end(), span.end() if span and span["span"] else 0)
    span = _SPAN.match(text, starts[-1])
    layer = _LAYER.match(text, starts[-1]) if not span and text.startswith("import ") else None
    if layer and not text.startswith(" from `", layer.end()):
        return BannedItem(None, f"{(layer[1] or layer[2]).lower()}/", "layer"), layer.end()
    spelled = _SPELLED_OUT.match(text, starts[-1]) if not span else None
    if spelled:
        return BannedItem(None, _PACKAGES[spelled[0].lower()], "name"), spelled.end()
    name = _PROPER_NAME.match(text, starts[-1]) if not span and text.startswith("import ") else None
    if name:
        return BannedItem(None, name[0].lower(), "name"), name.end()
    if not span or (examples and re.search(r"['\"]|=>", span[0])):
        return None, position
    bare = span["bare"] or ""
    if (library := bare.lower().removesuffix(".js")) in LIBRARIES:
        return BannedItem(None, library, "name"), span.end()
    return BannedItem(
        None,
        span["span"] or _DIRECTIVES.get(bare.lower(), bare),
        text[position : span.start()] + span["nouns"],
        bool(examples),
    ), span.end()
