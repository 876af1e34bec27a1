"""The spellings of `Expires`."""

import random
from datetime import date, timedelta

import pytest

from heeded.decisions.parsing import parse_expiry


@pytest.mark.parametrize(
    ("text", "day"),
    [
        *((text, "2028-02-29") for text in ("2028-02", "Feb 2028", "02/2028", "29.2.2028", "2/29/2028", "2028 Feb 29")),
        *((text, "2028-03-31") for text in ("2028-Q1", "q1 2028", "March 31st, 2028", "2028-03-31 (after launch)")),
        ("2028", "2028-12-31"),
        ("Sept. 3, 2028", "2028-09-03"),
        ("04/04/2028", "2028-04-04"),
    ],
)
def test_a_period_holds_to_its_end(text, day):
    assert parse_expiry(text) == date.fromisoformat(day)


@pytest.mark.parametrize(
    "text",
    [
        "03/04/2028",
        "2028-02-30",
        "2028-13-01",
        "1/2/28",
        "v2028",
        "#2028",
        "after 2028",
        "2028-03-01 or later",
        "90d",
        "",
    ],
)
def test_text_that_names_no_single_day_ends_nothing(text):
    assert parse_expiry(text) is None


def test_every_day_is_read_back_from_each_spelling():
    rng = random.Random(8)
    for day in (date(2000, 1, 1) + timedelta(rng.randrange(30_000)) for _ in range(100)):
        for form in (
            "%Y-%m-%d",
            "%Y%m%d",
            '"%Y/%m/%d"',
            "%Y-%m-%d.",
            "%Y-%m-%dT09:30:00+02:00",
            "%d-%b-%Y",
            "%B %d, %Y",
        ):
            assert parse_expiry(day.strftime(form)) == day
