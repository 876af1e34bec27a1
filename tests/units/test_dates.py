from datetime import datetime

import pytest

from heeded.reports.filters import parse_timestamp
from heeded.util.errors import HeededError


@pytest.mark.parametrize("text", ["2026-03-05", " 2026/3/5", "20260305", "5 Mar 2026", "march 5, 2026", "05-MAR-2026"])
def test_spellings_of_one_day_agree(text):
    assert parse_timestamp(text, end_of_day=False) == datetime(2026, 3, 5).timestamp()
    assert parse_timestamp(text, end_of_day=True) == datetime(2026, 3, 6).timestamp()


@pytest.mark.parametrize(("text", "cause"), [("03/05/2026", "day first or month first"), ("soon", "not a date")])
def test_an_unclear_date_is_refused_with_its_cause(text, cause):
    with pytest.raises(HeededError, match=cause):
        parse_timestamp(text, end_of_day=False)
