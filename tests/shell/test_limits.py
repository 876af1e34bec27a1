import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heeded.shell import MAX_BRACE_WORDS, MAX_COMMAND_CHARS
from heeded.shell.analysis import find_file_uses
from heeded.shell.label import build_command_label


def uses_of(command, output="", exit_code=1):
    return find_file_uses(command, cwd="/w", variables={}, failed=None, exit_code=exit_code, output=lambda: output)


WORDS = "cat python bash -c cd popd cp sed awk uv run pwsh cmd /c Get-Content exit set -e ./x a= $a ${a:- \x00 é :"
SYNTAX = "for in do done if then fi case esac f() $( << <<E E && || 2>&1 {1..3}"
FRAGMENTS = [*WORDS.split(), *SYNTAX.split(), chr(0xD800), "not found", *"\n;|&()<>{}[],'\"`\\$~#!@%", *" " * 20]
SOUP = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(SOUP | st.text() | st.lists(SOUP, max_size=4), SOUP, st.sampled_from([None, 0, 1]))
def test_any_input_gives_a_sane_answer(command, output, exit_code):
    for use in uses_of(command, output, exit_code):
        assert use.path
        assert use.failed or not use.missing
    assert 0 < len(build_command_label("".join(command))) <= 60


def test_commands_past_a_limit_have_no_uses():
    assert uses_of("cat f #" + "a" * (MAX_COMMAND_CHARS - 7))
    assert not uses_of("cat f #" + "a" * MAX_COMMAND_CHARS)
    assert uses_of("( " * 50 + "cat f" + " )" * 50)
    assert not uses_of("( " * 101 + "cat f" + " )" * 101)


def test_a_long_chain_is_not_nesting():
    assert len(uses_of(" && ".join(["cat f"] * 2000), exit_code=0)) == 2000


def test_brace_expansion_is_cut_short():
    assert len(uses_of("cat " + "{a,b}" * 40)) in range(1, MAX_BRACE_WORDS + 1)


COSTLY = {
    "doubling": "a=x;" + "a=$a$a;" * 200 + "cat $a",
    "loops": "for a in {1..200}; do " * 9 + "cat f; " + "done; " * 9,
    "recursion": "f() { f; f; }; f",
    "evals": "a='eval $a'; eval $a",
    "wrappers": "env " * 100_000,
    "braces": "cat " + "{" * 100_000,
    "defaults": "cat " + "${a:-" * 50_000,
    "substitutions": "$(" * 100_000,
    "quotes": "cat " + "\"'" * 200_000,
    "pipes": "cat f|" * 100_000,
    "parentheses": "a)(" * 100_000,
    "documents": "cat <<E " * 20_000,
    "long document": "cat > f <<E\n" + "$a " * 200_000 + "\nE",
    "folders": "cd a;" * 15_000 + "cat f",
    "awk": "awk '" + "END " * 100_000 + " " * 100_000 + "' f",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COSTLY)
def test_costly_input_ends_soon(name):
    start = time.process_time()
    uses_of(COSTLY[name], "cat: f: No such file or directory\n" * 50_000)
    assert time.process_time() - start < 5


def test_a_long_document_in_any_script_is_still_followed():
    command = "cat > f <<'E'\n" + "größe 日本語 $a\n" * 20_000 + "E\npython ü.py"
    assert [use.path for use in uses_of(command)] == ["/w/f", "/w/ü.py"]
