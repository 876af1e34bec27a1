"""A study's runtime, in a home and a data folder of the test's own."""

import os
from pathlib import Path

from heeded.study.spec.schema import Study
from heeded.study.workspace.runtime import StudyRuntime, open_runtime
from support.real_agents import bubblewrap_program


def runtime_for(study: Study, folder: Path) -> StudyRuntime:
    """Programs in `folder`/bin come first."""
    search = f"{folder / 'bin'}:{bubblewrap_program().parent}:/usr/bin:/bin"
    return open_runtime(
        study,
        {
            "HEEDED_SYSTEM_ROOT": os.devnull,
            "HOME": str(folder / "home"),
            "HEEDED_DATA": str(folder / "data"),
            "PATH": search,
        },
    )
