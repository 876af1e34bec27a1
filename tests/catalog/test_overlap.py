"""Descriptions that compete."""

import random

from heeded.addons.skill_overlap import find_closest_rivals


def rivals(*descriptions):
    return {index: overlap.other for index, overlap in find_closest_rivals(descriptions, lambda *_: True).items()}


def test_a_paraphrase_competes_and_shared_filler_does_not():
    assert rivals(
        "Extract text and tables from PDF files. Use when the user asks to read a PDF.",
        "Plan database migrations. Use when the user asks to change a schema.",
        "Reads PDF documents, extracting their tables and text.",
        "Draw charts. Do not use to extract text and tables from PDF files.",
        "",
        "",
    ) == {0: 2, 2: 0}


def test_a_script_without_spaces():
    assert rivals("把会议录音整理成会议纪要", "部署容器到生产环境", "将会议录音整理为纪要") == {0: 2, 2: 0}


def test_planted_rivals_are_found_among_many_and_nothing_else():
    chance = random.Random(7)
    words = [f"w{number}x" for number in range(4000)]
    texts = [chance.sample(words, 25) for _ in range(600)]
    texts += [chance.sample(text, 17) + chance.sample(words, 8) for text in texts[:40]]
    assert rivals(*map(" ".join, texts)) == {n: n + 600 for n in range(40)} | {n + 600: n for n in range(40)}


def test_equal_descriptions_are_not_compared_pair_by_pair():
    asked = []
    find_closest_rivals(["Review pull requests for style"] * 500, lambda *pair: asked.append(pair))
    assert 500 < len(asked) < 20 * 500
