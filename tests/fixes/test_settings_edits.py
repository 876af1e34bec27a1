"""Properties of edits to settings files, over seeded random documents, and the cases in which edits meet."""

import copy
import json
import random
import re
import tomllib

import pytest

from heeded.agents.settings_files import parse_jsonc
from heeded.fixes.journal import apply_changes, apply_undo, plan_undo
from heeded.fixes.planning import plan_edits
from heeded.model.edits import AppendValue, MakeStrictJson, MovePath, MoveValue, RemoveValue, ReplaceText, SetValue

KEYS = ["a", "b-1", "hooks", "é", "x.y", "two words", 'q"#', "//"]
SCALARS = [1, -2.5, True, False, "", "plain", "a # b // c", 'say "], }"', "line\nbreak", "naïve\\"]
COMMENT = re.compile(r"note-\d+")


def make_value(chance, depth, *, table=False):
    roll = chance.random()
    if table or (depth > 0 and roll < 0.45):
        return {key: make_value(chance, depth - 1) for key in chance.sample(KEYS, chance.randint(1, 3))}
    if depth > 0 and roll < 0.7:
        tables = chance.random() < 0.5
        return [make_value(chance, depth - 1, table=tables) for _ in range(chance.randint(1, 3))]
    return chance.choice(SCALARS)


class Writer:
    """Writes values in a random one of the many ways that people do."""

    def __init__(self, chance, *, comments=True):
        self.chance, self.comments, self.count = chance, comments, 0

    def note(self, sign):
        self.count += 1
        return f" {sign} note-{self.count}, ] }}" if self.comments and self.chance.random() < 0.3 else ""

    def json(self, value, indent=""):
        if not isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=self.chance.random() < 0.5)
        is_table, inner = isinstance(value, dict), indent + "   "
        names = [f"{json.dumps(key)}: " for key in value] if is_table else [""] * len(value)
        values = value.values() if is_table else value
        items = [name + self.json(item, inner) for name, item in zip(names, values, strict=True)]
        opener, closer = "{}" if is_table else "[]"
        if self.chance.random() < 0.3:
            return opener + ", ".join(items) + closer
        commas = [","] * (len(items) - 1) + ["," * (self.comments and self.chance.random() < 0.2)]
        lines = [f"{inner}{item}{comma}{self.note('//')}\n" for item, comma in zip(items, commas, strict=True)]
        return f"{opener}{self.note('//')}\n{''.join(lines)}{indent}{closer}"

    def key(self, keys):
        return ".".join(key if re.fullmatch(r"[a-z1-]+", key) else f"'{key}'" for key in keys)

    def inline(self, value):
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{self.key([key])} = {self.inline(item)}" for key, item in value.items()) + " }"
        if isinstance(value, list) and self.chance.random() < 0.5:
            return "[\n" + "".join(f"  {self.inline(item)},{self.note('#')}\n" for item in value) + "]"
        return f"[{', '.join(map(self.inline, value))}]" if isinstance(value, list) else json.dumps(value)

    def toml(self, table, above=()):
        pairs, sections = "", ""
        for key, value in table.items():
            roll, keys = self.chance.random(), (*above, key)
            if isinstance(value, dict) and roll < 0.6:
                sections += f"\n[{self.key(keys)}]{self.note('#')}\n{self.toml(value, keys)}"
            elif isinstance(value, dict) and roll < 0.8:
                pairs += "".join(f"{self.key([key, name])} = {self.inline(item)}\n" for name, item in value.items())
            elif isinstance(value, list) and {*map(type, value)} == {dict} and roll < 0.7:
                sections += "".join(f"\n[[{self.key(keys)}]]\n{self.toml(item, keys)}" for item in value)
            else:
                pairs += f"{self.key([key])}  =  {self.inline(value)}{self.note('#')}\n"
        return pairs + sections


def list_places(value, keys=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in inner for place in [((*keys, key), item), *list_places(item, (*keys, key))]]


def follow(value, keys):
    for key in keys:
        value = value[key]
    return value


def make_edits(chance, file, values):
    """Return edits of places that do not contain one another, and the values that they should give."""
    expected, edits, taken, gone = copy.deepcopy(values), [], [], []
    places = list_places(values)
    for number, (keys, old) in enumerate(chance.sample(places, min(len(places), 4))):
        if any(keys[: len(other)] == other[: len(keys)] for other in taken):
            continue
        taken.append(keys)
        new, roll, holder = make_value(chance, 2), chance.random(), follow(expected, keys[:-1])
        if roll < 0.2:
            edits.append(RemoveValue(file, keys))
            gone.append(keys)
        elif roll < 0.45:
            renames = isinstance(keys[-1], str) and chance.random() < 0.5
            target = (*keys[:-1], f"renamed{number}") if renames else (f"moved{number}", "here")
            edits.append(MoveValue(file, keys, file, target))
            (holder if renames else expected.setdefault(target[0], {}))[target[-1]] = old
            gone.append(keys)
        elif roll < 0.75 and isinstance(old, list):
            edits.append(AppendValue(file, keys, new))
            holder[keys[-1]] += [new] * (new not in old)
        elif roll < 0.75 and isinstance(old, dict):
            edits.append(SetValue(file, (*keys, "new", "deep"), new))
            holder[keys[-1]]["new"] = {"deep": new}
        else:
            edits.append(SetValue(file, keys, new))
            holder[keys[-1]] = new
    for keys in sorted(gone, key=lambda keys: (len(keys), keys[-1] if isinstance(keys[-1], int) else 0), reverse=True):
        del follow(expected, keys[:-1])[keys[-1]]
    chance.shuffle(edits)
    return edits, expected


def without_empty(value):
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := without_empty(item)) not in ({}, [])}
    return [*map(without_empty, value)] if isinstance(value, list) else value


@pytest.mark.parametrize("form", ["json", "jsonc", "toml"])
def test_random_edits_give_the_right_values_keep_the_rest_and_are_undone_exactly(tmp_path, form):
    file, data, seeds, refusals = tmp_path / f"settings.{form}", tmp_path / "data", range(200), 0
    for seed in seeds:
        chance = random.Random(seed)
        values, writer = make_value(chance, 3, table=True), Writer(chance, comments=form != "json")
        # The same untouched entry is in every document, in a spelling that no writer would produce.
        if form == "toml":
            own, text = "own   =\t0x1F # note-0", writer.toml(values)
            text = f"{own}\n{text}".removesuffix(chance.choice(["", "\n"]))
        else:
            own = '"own"  :\t3.10e1'
            text = "{" + own + "," + writer.json(values)[1:] + chance.choice(["", "\n"])
        newline, mark = chance.choice(["\n", "\r\n"]), chance.choice(["", "", "\ufeff"])
        original = (mark + text.replace("\n", newline)).encode()
        file.write_bytes(original)
        edits, expected = make_edits(chance, file, values)
        plan = plan_edits([edits, edits[:1]])
        if plan.refused:
            refusals += 1
            continue
        after = plan.changes[0].after if plan.changes else original.decode()
        load = {"json": json.loads, "jsonc": lambda text: parse_jsonc(text).value, "toml": tomllib.loads}[form]
        assert without_empty(load(after.removeprefix(mark))) == without_empty({**expected, "own": 31}), seed
        assert sorted(COMMENT.findall(after)) == sorted(COMMENT.findall(text)), seed
        assert own in after and after.startswith(mark), seed
        assert "\n" not in text or not re.search(r"(?<!\r)\n" if newline == "\r\n" else "\r", after), seed
        if plan.changes and seed % 5 == 0:
            apply_changes(plan.changes, data, "test")
            assert file.read_bytes() == after.encode(), seed
            apply_undo(plan_undo(data), data)
            assert file.read_bytes() == original, seed
    # A few TOML spellings leave no place for a value, such as the first item of a list of tables becoming a number.
    assert refusals <= (len(seeds) // 15 if form == "toml" else 0)


def edit(tmp_path, name, text, *groups):
    file = tmp_path / name
    file.write_bytes(text.encode())
    plan = plan_edits([group(file) for group in groups])
    return plan, plan.changes[0].after if plan.changes else text


def test_a_toml_table_is_renamed_where_it_stands(tmp_path):
    text = '# mine\n[mcpServers.a] # why\ncommand = "x"\n\n[mcpServers.a.env]\nK = "v"\n\n[other]\nb = 1\n'
    _, after = edit(tmp_path, "c.toml", text, lambda f: [MoveValue(f, ("mcpServers", "a"), f, ("mcp_servers", "a"))])
    assert after == text.replace("mcpServers", "mcp_servers")


def test_a_renamed_event_joins_the_list_that_is_there_and_carries_its_other_repairs(tmp_path):
    text = '{"hooks": {"Stop": [1], "stop": [{"matcher": "a"}],},}'
    _, after = edit(
        tmp_path,
        "s.json",
        text,
        lambda f: [MoveValue(f, ("hooks", "stop"), f, ("hooks", "Stop"))],
        lambda f: [SetValue(f, ("hooks", "stop", 0, "matcher"), "b")],
        lambda f: [MakeStrictJson(f)],
    )
    assert after == '{"hooks": {"Stop": [1, {"matcher": "b"}]}}'


def test_repairs_that_contradict_each_other_are_both_left_and_the_others_are_made(tmp_path):
    groups = (
        lambda f: [SetValue(f, ("a",), 2), SetValue(f, ("c",), 2)],
        lambda f: [SetValue(f, ("a",), 3)],
        lambda f: [SetValue(f, ("b",), 4)],
    )
    plan, after = edit(tmp_path, "s.json", '{"a": 1, "b": 1, "c": 1}', *groups)
    assert after == '{"a": 1, "b": 4, "c": 1}'
    assert sorted(plan.refused) == [0, 1] and "in different ways" in plan.refused[0]


def test_an_edit_inside_a_value_that_is_replaced_waits(tmp_path):
    groups = (lambda f: [SetValue(f, ("a", "b"), 2)], lambda f: [SetValue(f, ("a",), [{"b": 1}])])
    plan, after = edit(tmp_path, "s.json", '{"a": {"b": 1}}', *groups)
    assert (plan.postponed, after) == ({0}, '{"a": [{"b": 1}]}')


@pytest.mark.parametrize(
    ("text", "group", "reason"),
    [
        (
            '{"old": {"s": {"url": "a"}}, "new": {"s": {"command": "b"}}}',
            lambda f: [MoveValue(f, ("old", "s"), f, ("new", "s"))],
            "already has another value",
        ),
        ('{"a": 1, "a": 2}', lambda f: [RemoveValue(f, ("a",))], "cannot edit"),
        ('{"a": 1}', lambda f: [AppendValue(f, ("a",), 2)], "not a list"),
        ('{"a": 1}', lambda f: [SetValue(f, ("a", "b"), 2)], "holds something else"),
        ('{"a": ', lambda f: [SetValue(f, ("a",), 2)], "not valid JSON"),
        ("{}", lambda f: [ReplaceText(f, 1, "other", "new")], "not as expected"),
        ("{}", lambda f: [MovePath(f, f.parent)], "is there already"),
    ],
)
def test_an_edit_that_would_lose_something_is_refused(tmp_path, text, group, reason):
    plan, _ = edit(tmp_path, "s.json", text, group)
    assert not plan.changes and reason in plan.refused[0]


def test_lines_are_addressed_as_they_were_and_keep_their_ends(tmp_path):
    groups = (lambda f: [ReplaceText(f, 1, "a", "a\nnew")], lambda f: [ReplaceText(f, 2, "b", "B")])
    assert edit(tmp_path, "n.md", "a\r\nb b\r\n", *groups)[1] == "a\r\nnew\r\nB b\r\n"
