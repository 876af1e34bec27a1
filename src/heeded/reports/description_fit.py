"""Check that a skill's description still fits the skill: its own cases or, where it has none, its body."""

from collections.abc import Iterator, Sequence

from heeded.addons.skill_file import SkillFile
from heeded.model.records import Finding, Locator
from heeded.reports.finding_table import build_finding
from heeded.util.ranking import Ranker, build_text, extract_request_terms, extract_terms, is_everyday, is_word

_MIN_EVIDENCE = 0.15
"""Far below what advice needs: one ordinary word is enough for a case to fit, and a few everyday words are not."""
_MAX_FITTING_SHARE = 0.2
_MIN_BODY_SHARE = 0.4
_MIN_TELLING_WORDS = 2
_MIN_BODY_WORDS = 30


def check_description_fit(name: str, skill: SkillFile) -> Iterator[Finding]:
    """Yield a finding if the description is about something else than the rest of the skill."""
    from heeded.ingest.exchange.case_files import list_own_requests

    description = skill.header.get_text("description")
    if not description or skill.header.fault or skill.header.is_true("disable-model-invocation"):
        return
    terms = extract_terms(description) + extract_terms(skill.header.get_text("when_to_use"))
    telling = {term for term in terms if is_word(term) and not is_everyday(term)}
    own_name = set(filter(is_word, extract_terms(name.rpartition(":")[2])))
    suits_name = bool(own_name & telling or (own_name and own_name.issubset(terms)))
    body = skill.header.body.replace(description, "")
    place = [Locator(str(skill.path), skill.find_key_line("description"))]
    prompts = [case.prompt for case in list_own_requests(skill.path.parent, name)]
    if prompts:
        fitting = _count_fitting(terms, prompts)
        if fitting <= _MAX_FITTING_SHARE * len(prompts):
            # Cases often avoid the description's words on purpose, or are in another language.
            in_body = len(telling.intersection(extract_terms(body)))
            is_sound = suits_name or in_body >= max(_MIN_TELLING_WORDS, _MIN_BODY_SHARE * len(telling))
            doubt = {"grade": "inferred", "severity": "info"} if is_sound else {}
            yield build_finding(
                "unfitting_description", None, place, None, fitting=fitting, cases=len(prompts), **doubt
            )
    elif not suits_name and _is_foreign_to_body(description, telling, body):
        yield build_finding("unfitting_description", None, place, "body", severity="warning")


def _count_fitting(terms: Sequence[str], prompts: Sequence[str]) -> int:
    """Count the prompts that a description fits. The name is left out, since it would fit whatever was described."""
    ranker = Ranker([build_text("", terms)])
    return sum(ranker.match(0, extract_request_terms(prompt)).evidence >= _MIN_EVIDENCE for prompt in prompts)


def _is_foreign_to_body(description: str, telling: set[str], body: str) -> bool:
    distinct = ", ".join(["", *dict.fromkeys(body.split())])
    folded = distinct.casefold()
    # A search for the stems settles nearly every skill, without splitting its body into words.
    if len(telling) < _MIN_TELLING_WORDS or any(f" {term}" in folded for term in telling):
        return False
    if _is_mostly_ascii(description) != _is_mostly_ascii(body):  # They are in different languages.
        return False
    words = set(filter(is_word, extract_terms(distinct)))
    return len(words) >= _MIN_BODY_WORDS and words.isdisjoint(telling)


def _is_mostly_ascii(text: str) -> bool:
    return len(text.encode("ascii", "ignore")) > 0.9 * len(text)
