"""The runner of guides can fail."""

import pytest
from support.guides import follow


def block(text):
    return f"Some words.\n\n```console\n{text}\n```\n"


def test_state_and_steps_carry_from_one_command_to_the_next(heeded):
    guide = block("$ mkdir a && cd a && export WORD=kept\n$ cat > note <<'EOF'\n$ no command\nEOF")
    guide += "<!-- step: later -->\n```sh\nfalse\n```\n" + block("$ echo $WORD \\\n  * $(cat note)\nkept new note $ no")
    outputs = follow(guide, heeded, later=(heeded.project / "a/new").touch)
    assert outputs == ["", "", "kept new note $ no command\n"]


def test_ids_dates_spacing_and_lines_may_be_left_out(heeded):
    printing = "$ printf 'run 7c41e0 on 2031-01-02, in 12s\\nmore\\nwas   wrapped here\\n'; exit 1  # exits 1"
    assert follow(block(f"{printing}\nrun … on 2026-03-04, in …s\n…\nwas wrapped\n  here"), heeded)


@pytest.mark.parametrize(
    "text",
    [
        "$ false",
        "$ false | cat",
        "$ true  # exits 1",
        "$ echo 11 skills\n1 skills",
        "$ echo 1 skills\n1 skill",
        "$ printf 'a\\nb\\n'\nb\na",
        "$ printf 'a\\nb\\nc\\n'\na…c",
        "no command",
    ],
)
def test_a_guide_that_is_untrue_fails(heeded, text):
    with pytest.raises(AssertionError):
        follow(block(text), heeded)
