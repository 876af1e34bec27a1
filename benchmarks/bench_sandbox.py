"""What the sandbox adds to a launch that has a forward, beside starting the same program directly."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import Row, report

from heeded.sandbox.backend import HOME, WORKSPACE, LaunchSpec, PortForward, SandboxMount
from heeded.sandbox.backends import open_backend

ROUNDS = 30


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "fresh")
        folder.mkdir()
        variables = {
            "HEEDED_SYSTEM_ROOT": os.devnull,
            "HOME": f"{scratch}/home",
            "HEEDED_DATA": f"{scratch}/data",
            "PATH": os.environ["PATH"],
        }
        backend, rows = open_backend("bubblewrap", variables), []
        for mode in ("write", "overlay"):
            spec = LaunchSpec(
                argv=["true"],
                home=SandboxMount(folder, HOME, "write"),
                workspace=SandboxMount(folder, WORKSPACE, mode),
                forwards=[PortForward(backend.find_free_port(), Path(scratch, "model"))],
            )
            times = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                subprocess.run(spec.argv, env=variables, check=True)
                between = time.perf_counter()
                if backend.run(spec).status != 0:
                    sys.exit("The launch failed.")
                times.append((time.perf_counter() - between, between - began))
            ours, direct = (1000 * statistics.median(column) for column in zip(*times, strict=True))
            rows.append(
                Row(f"Added, workspace as `{mode}`", f"{ours:.0f} ms - {direct:.0f} ms", ours - direct, 100, " ms")
            )
    return report("Sandbox", rows)


if __name__ == "__main__":
    sys.exit(main())
