"""Retry-After is read in each of its forms."""

import time
from email.utils import formatdate

import pytest

from heeded.util.http_values import parse_retry_after


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "0"}, 0),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        *(({"retry-after": text}, None) for text in ("", "-1", "nan", "inf", "soon", "²")),
        ({}, None),
    ],
)
def test_a_wait_is_a_number_of_seconds_or_unknown(headers, seconds):
    assert parse_retry_after(headers) == seconds


def test_a_date_is_in_utc_even_if_it_names_no_zone():
    later = time.time() + 600
    for date in (formatdate(later, usegmt=True), formatdate(later), time.asctime(time.gmtime(later))):
        assert parse_retry_after({"retry-after": date}) == pytest.approx(600, abs=60)
