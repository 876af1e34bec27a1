"""Translated patterns, held against JavaScript's own engine."""

import json
import random
import re
import shutil
import subprocess

import pytest
from support import unavailable

from heeded.graders.case_import import translate_glob, translate_javascript_regex
from heeded.graders.grade import count_of
from heeded.study.tasks.transfer import NotConvertibleError

ATOMS = (
    *("a", "B", "é", ".", r"\d", r"\w", r"\W", r"\s", r"\S", r"\.", r"\/", r"\n", r"\u00e9", "a{,2}"),
    *("[^]", "[]", r"[\s\S]", r"[^\W1]", "[a-c]", r"[\w-.]", r"[^\d]", "[[&&]", "(?:a|1)", r"(?<n>.)\k<n>"),
)
EDGES = ("^", "$", r"\b", r"\B", "(?=a)", "(?<!a)", "|")
COUNT = """
const cases = JSON.parse(require("fs").readFileSync(0));
console.log(JSON.stringify(cases.map(([p, f, text]) => [...text.matchAll(new RegExp(p, "g" + f))].length)));
"""


@pytest.mark.system
def test_random_patterns_find_what_javascript_finds():
    node = shutil.which("node") or unavailable("Node.js is missing")
    dice, cases = random.Random(4), []
    while len(cases) < 1500:
        atoms = [dice.choice(ATOMS) for _ in range(dice.randint(1, 3))]
        parts = [atom + dice.choice(["", "", "+", "?", "*"]) for atom in atoms]
        parts.insert(dice.randint(0, len(parts)), dice.choice(["", *EDGES]))
        text = "".join(dice.choices("aAbB1٣éÉ_ .-/[&\n\r\xa0\x1c", k=dice.randint(0, 7)))
        if "".join(parts).count("(?<n>") < 2:
            cases.append(("".join(parts), "".join(flag for flag in "ims" if dice.random() < 0.3), text))
    counts = json.loads(subprocess.check_output([node, "-e", COUNT], input=json.dumps(cases).encode(), env={}))
    assert 300 < sum(map(bool, counts)) < 1200
    for (pattern, flags, text), count in zip(cases, counts, strict=True):
        assert count_of(translate_javascript_regex(pattern, flags), text) == count, (pattern, flags, text)


@pytest.mark.parametrize("pattern", [r"\p{L}", r"\Aa", "(?i)a", "a++", "(", "(?<=a+)b", r"[\cA]"])
def test_a_pattern_with_no_equal_is_refused(pattern):
    with pytest.raises(NotConvertibleError):
        translate_javascript_regex(pattern)


def test_a_glob_matches_whole_paths():
    paths = "a.md\ndocs/b.md\ndocs/deep/c.md\na.mdx"
    assert re.findall(translate_glob("*.md"), paths) == ["a.md"]
    assert re.findall(translate_glob("docs/**/*.md"), paths) == ["docs/b.md", "docs/deep/c.md"]
    assert re.findall(translate_glob("**"), "") == []
