"""The oversized cases read the right sizes from docs/reference/limits.md, and cover all of its limits."""

from oversized.page import stated_limits
from oversized.running import CASES
from reference.limits import AREAS, format_size

LIMITS = [limit for limits in AREAS.values() for limit in limits]


def test_sizes_are_written_exactly():
    sizes = [4096, 1536 << 20, 16 << 30, 1500]
    assert list(map(format_size, sizes)) == ["4 KiB", "1,536 MiB", "16 GiB", "1,500 bytes"]


def test_the_cases_read_back_the_values_of_the_code():
    stated = stated_limits()
    for limit in LIMITS:
        pairs = zip(stated[limit.name].values, limit.values, strict=True)
        assert [format_size(read) if isinstance(value, str) else read for read, value in pairs] == limit.values


def test_each_limit_has_a_case_or_the_page_says_why_not():
    assert {case.limit for case in CASES} == {limit.name for limit in LIMITS if not limit.why_untested}
