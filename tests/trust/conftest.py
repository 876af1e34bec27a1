import pytest

from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.store.database import open_store


@pytest.fixture
def store(heeded):
    """The command's store, open in this process. `store.scan()` reads the command's home."""
    with open_store(heeded.data) as opened:
        opened.scan = lambda: scan(opened, UserEnvironment(heeded.home, heeded.project))
        yield opened
