import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from heeded.mcp.tools import MAX_BYTES, TruncationNote, truncate_answer, truncate_message

TEXTS = st.builds(str.__mul__, st.text(max_size=3), st.sampled_from([1, 90, 3000]))
VALUES = st.recursive(
    st.none() | st.integers(0, 9) | TEXTS,
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=2), st.sampled_from([1, 7]))
        | st.dictionaries(st.sampled_from("abc"), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(VALUES)
def test_an_answer_fits_and_differs_from_its_record_only_where_it_says_so(record):
    result = truncate_answer(record, "Ask for more.")
    assert len(msgspec.json.encode(result)) <= MAX_BYTES
    assert (result.answer != record) == bool(result.cut) == bool(result.rest)


def test_a_cut_names_its_place_and_its_size():
    result = truncate_answer({"runs": [{"note": "n" * 2500}, {"note": "short"}], "ids": list(range(70))}, "More.")
    assert result.cut == [
        TruncationNote("answer.runs[].note", "characters", 2000, 2500),
        TruncationNote("answer.ids", "items", 50, 70),
    ]
    assert result.answer["runs"] == [{"note": "n" * 2000 + "…"}, {"note": "short"}]


def test_what_cannot_be_made_to_fit_is_left_out_whole():
    result = truncate_answer({str(key): key for key in range(9000)}, "More.")
    assert (result.answer, result.cut[0].unit, result.rest) == (None, "bytes", "More.")


def test_a_long_message_keeps_its_next_step():
    message = truncate_message(f"No add-on named {'x' * 9000}. Try: heeded --all")
    assert len(message) < 2100 and "characters cut" in message and message.endswith("Try: heeded --all")
