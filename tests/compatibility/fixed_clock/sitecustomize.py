"""Stops the calendar of every Python that has this folder on its path. Timeouts use the monotonic clock, which runs."""

import datetime
import gc
import time

NOW = 1_798_459_200.0  # 2026-12-28 12:00 UTC, after the recordings and the frozen home of 0.1.0.

time.time = lambda: NOW
# The classes themselves are patched, because msgspec does not take a subclass for a datetime.
gc.get_referents(datetime.datetime.__dict__)[0]["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(NOW, tz))
gc.get_referents(datetime.date.__dict__)[0]["today"] = classmethod(lambda cls: cls.fromtimestamp(NOW))
