"""Which host names mean this machine."""

import pytest

from heeded.util.http_values import is_loopback_host


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.0.0.2", "::1"])
def test_this_machine_is_recognised(host):
    assert is_loopback_host(host)


@pytest.mark.parametrize("host", ["", "192.0.2.1", "127.0.0.1.example.com", "localhost.example.com"])
def test_a_name_that_only_looks_like_it_is_not(host):
    assert not is_loopback_host(host)
