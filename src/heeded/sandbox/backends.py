"""The list of backends, and opening one by its name.

To add a backend, write a class that implements `SandboxBackend` and has the `open` of `SandboxBackendClass`, and add it
to `BACKENDS`. The `--backend` option and a study's `backend` key then accept its name.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from heeded.sandbox.backend import SandboxBackend, SandboxBackendClass
from heeded.sandbox.bubblewrap import BubblewrapBackend
from heeded.sandbox.plain import PlainBackend
from heeded.store.database import find_data_folder
from heeded.util.errors import HeededError
from heeded.util.prerequisites import require_posix

BACKENDS: dict[str, SandboxBackendClass] = {"bubblewrap": BubblewrapBackend, "plain": PlainBackend}
DEFAULT_BACKEND = BubblewrapBackend.name
NOT_ISOLATED = "Not isolated: this backend leaves your files and the network open to whatever it runs."

if TYPE_CHECKING:
    BackendName = str
else:
    BackendName = Literal[tuple(BACKENDS)]  # With this type, a file that names another backend is refused on loading.


def open_backend(name: str, variables: Mapping[str, str]) -> SandboxBackend:
    """Return the backend called `name`, or raise an error that says how to make it available.

    It never falls back to another backend. `variables` is heeded's own environment.
    """
    require_posix("Starting an agent or a task")
    if name not in BACKENDS:
        raise HeededError(f"There is no backend {name!r}. Choose {' or '.join(BACKENDS)}.")
    return BACKENDS[name].open(variables, find_data_folder(variables))
