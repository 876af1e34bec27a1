"""The command's `import`, `runs` and `sessions` in this process, for tables of cases."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import to_builtins

from heeded.agents.environment import UserEnvironment
from heeded.ingest.exchange.importer import import_paths
from heeded.store import rows
from heeded.store.database import open_store


def explained(*paths, agent=None):
    """The runs, in order of time, and the sessions."""
    with TemporaryDirectory() as folder, open_store(Path(folder)) as store:
        import_paths(store, UserEnvironment(Path(folder), Path(folder)), paths, agent)
        runs = store._db.execute("SELECT record FROM runs ORDER BY time").fetchall()
        sessions = store._db.execute("SELECT record FROM sessions ORDER BY started").fetchall()
    return (
        [to_builtins(rows.RUN_DECODER.decode(record)) for (record,) in runs],
        [to_builtins(rows.SESSION_DECODER.decode(record)) for (record,) in sessions],
    )


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in records))
    return path
