"""The one ranker of texts."""

import random
import time

import pytest

from heeded.util.ranking import Ranker, build_text, extract_request_terms, extract_terms

DESCRIBED = {
    "pdf": "Fill in forms, merge documents and extract tables from PDF files. Do not use for spreadsheets.",
    "sheets": "Edit spreadsheets, add formulas and charts, and extract tables from workbooks.",
    "docx": "Create and edit Word documents. For slides with speaker notes, see deck-builder.",
    "ab-testing": "Plan experiments and A/B tests.",
    "csharp": "Use this skill to fix a failing build or test, and to rename a variable in a file.",
    "skill-maker": "Scaffold folders.",
    "streams": "Tune Kafka brokers, size Kafka partitions and set retention, quotas and replication.",
    "tools:commit": "Record the staged changes with a message.",
    "get-started": "Shows newcomers around.",
}
EVERYDAY = [
    "fix the failing test",
    "rename this variable",
    "why does the build fail after I changed the file?",
    "start it",
    "Book a table for eight people on Friday evening",
    "count the words in this file",
    "Open src/a/b/main.c",
    "see /srv/kafka/brokers/main.py and https://example.com/kafka",
    "the speaker notes on these slides",
    "Do not commit the generated lockfile before the reviewer has signed off",
]


def fitting(text, described=DESCRIBED):
    ranker, names = Ranker([build_text(n, extract_terms(d)) for n, d in described.items()]), list(described)
    return [names[match.text] for match in ranker.find_fitting(extract_request_terms(text))]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Don't use the scanner, just fill in the forms", "pdf"),
        ("a spreadsheet", "sheets"),
        ("Should we A/B the checkout button?", "ab-testing"),
        ("Is this idiomatic C#?", "csharp"),
        ("I want a skill for our onboarding routine", "skill-maker"),
        ("Since Tuesday the billing consumer lags behind Kafka, and restarting the host changed nothing", "streams"),
        ("Can I have the memo in Word?", "docx"),
        ("commit this", "tools:commit"),
    ],
)
def test_words_that_are_easily_lost(text, name):
    assert fitting(text) == [name]


@pytest.mark.parametrize("size", [3, 100])
def test_everyday_requests_get_nothing_whatever_the_size_of_the_catalog(size):
    others = {f"other{n}": f"Handles topic{n} and subject{n}." for n in range(size - 3)}
    catalogs = [dict(list(DESCRIBED.items())[start : start + 3]) | others for start in (0, 3, 6)]
    assert [text for text in EVERYDAY for catalog in catalogs if fitting(text, catalog)] == []
    assert fitting("merge these PDFs", catalogs[0]) == ["pdf"]


def test_one_shared_word_in_a_long_paste_is_chance():
    noise = " ".join(f"at frame{n} in unit{n}" for n in range(60))
    assert fitting("replication") == ["streams"]
    assert fitting(f"Error: replication {noise}") == []


@pytest.mark.parametrize("forms", ["embed embedded embeddings", "GPU GPUs", "copy copies copied", "solve solver"])
def test_the_forms_of_a_word_meet(forms):
    assert len({term for word in forms.split() for term in extract_terms(word)}) == 1


def test_punctuation_and_order_change_nothing():
    chance, items = random.Random(1), list(DESCRIBED.items())
    for _ in range(40):
        a, b, c = (" ".join(chance.choices([*"\"'*^:(){}+-,\\\0\udc80", "AND", "NOT", "OR"], k=4)) for _ in "abc")
        chance.shuffle(items)
        assert set(fitting(f"{a} extract tables {b} formulas {c}", dict(items))[:1]) == {"sheets"}


def test_similarity_is_a_symmetric_share():
    chance, words = random.Random(2), " ".join(DESCRIBED.values()).split()
    ranker = Ranker([build_text("", extract_terms(" ".join(chance.choices(words, k=12)))) for _ in range(20)])
    for one in range(20):
        assert ranker.compare(one, one)[0] == pytest.approx(1)
        assert all(0 <= ranker.compare(one, n)[0] == ranker.compare(n, one)[0] < 1 for n in range(one))


@pytest.mark.parametrize("unit", ['"a/', '"/a', "save ", "a", "a.", ". for ", "not for "])
def test_no_text_takes_long(unit):
    started, text = time.process_time(), unit * (10_000 // len(unit))
    assert fitting(text, {"streams": text + DESCRIBED["streams"]}) in ([], ["streams"])
    assert time.process_time() - started < 1
