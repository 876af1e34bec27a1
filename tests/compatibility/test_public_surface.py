import click
import pytest
from compatibility.promises import PUBLIC, append, broken, listed, unlisted
from compatibility.surface import SURFACES, commands, of_object
from msgspec import Struct


@pytest.mark.parametrize("name", SURFACES)
def test_every_promise_is_kept_and_everything_public_is_listed(name):
    file, present = PUBLIC / f"{name}.txt", list(SURFACES[name]())
    lost, new = broken(listed(file), present), unlisted(listed(file), present)
    assert not lost, "\n".join(["Programs rely on these. Keep them working, as docs/compatibility.md says:", *lost])
    assert not new, "\n".join([f"These become public for good. To list them in {file.name}, run: make docs", *new])


@pytest.mark.parametrize("name", SURFACES)
def test_any_one_removal_is_caught(name):
    promised = listed(PUBLIC / f"{name}.txt")
    subjects = [line.partition(": ")[0] for line in promised]
    for subject in subjects[:: len(subjects) // 10]:
        rest = [line for line, own in zip(promised, subjects, strict=True) if own != subject]
        assert {line.partition(": ")[0] for line in broken(promised, rest)} == {subject}


def cli(*parameters):
    return list(commands(click.Group("heeded", [click.Command("list", params=list(parameters))])))


def limit(**settings):
    return click.Option(["-n", "--limit"], **settings)


NARROW_AND_WIDE = {
    "a flag": ([], [limit()]),
    "a short name": ([click.Option(["--limit"])], [limit()]),
    "a choice": ([limit(type=click.Choice(["a"]))], [limit(type=click.Choice(["b", "a"]))]),
    "free text": ([limit(type=click.Choice(["a"]))], [limit()]),
    "a low end": ([limit(type=click.IntRange(1, 9))], [limit(type=click.IntRange(0, 9))]),
    "a high end": ([limit(type=click.IntRange(0, 9))], [limit(type=int)]),
    "fractions": ([limit(type=int)], [limit(type=float)]),
    "repeating": ([limit()], [limit(multiple=True)]),
    "an optional value": ([limit()], [limit(is_flag=False, flag_value="5")]),
    "leaving a flag out": ([limit(required=True)], [limit()]),
    "leaving an argument out": ([click.Argument(["name"])], [click.Argument(["path"], required=False)]),
}


@pytest.mark.parametrize("case", NARROW_AND_WIDE)
def test_a_command_may_widen_and_may_not_narrow(case):
    narrow, wide = (cli(*parameters) for parameters in NARROW_AND_WIDE[case])
    assert broken(wide, narrow)
    assert not broken(narrow, wide)
    assert unlisted(narrow, wide)


@pytest.mark.parametrize("later", [[limit()], [limit(is_flag=True), click.Argument(["name"])]])
def test_a_command_may_not_ask_for_more(later):
    assert broken(cli(limit(is_flag=True)), cli(*later))


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        (lambda a, b=0, c=0, *, d=0: 0, True),
        (lambda a=0, b=0: 0, True),
        (lambda a: 0, False),
        (lambda a, b: 0, False),
        (lambda a, c=0, b=0: 0, False),
        (lambda a, *, b=0: 0, False),
        (lambda a, /, b=0: 0, False),
        (lambda a, b=0, *, c: 0, False),
    ],
)
def test_a_signature_must_take_every_earlier_call(later, is_kept):
    assert (not broken(of_object("f", lambda a, b=0: 0), of_object("f", later))) == is_kept


def test_a_record_keeps_its_fields():
    class Short(Struct):
        id: str

    class Long(Short):
        note: str = ""

    assert "Record has: id, note" in broken(of_object("Record", Long), of_object("Record", Short))
    assert not broken(of_object("Record", Short), of_object("Record", Long))


def test_an_update_only_appends_so_a_removal_still_fails(tmp_path):
    (file := tmp_path / "list.txt").write_text("gone\nkept\n")
    assert append(file, ["new", "kept"]) == ["new"]
    assert listed(file) == ["gone", "kept", "new"]
    assert broken(listed(file), ["new", "kept"]) == ["gone"]
