"""Freezes what a user of this heeded keeps, for every later one to open.

Usage: PYTHONPATH=tests python -m compatibility.freeze NAME
"""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support.laptop import PROJECT, PYTHON, TESTS, on_laptop

FROZEN = Path(__file__).with_name("frozen")
DIGESTS = FROZEN / "SHA256SUMS"


def freeze(name: str) -> Path:
    """An archive keeps the modes, empty folders and dot files that git would lose."""
    archive = FROZEN / f"{name}.tar.xz"
    if archive.exists() or (DIGESTS.exists() and archive.name in DIGESTS.read_text().split()):
        sys.exit(f"{archive.name} is frozen, and is never made again. Give another name.")
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        (home / PROJECT.name).mkdir()
        subprocess.run(on_laptop(home, PYTHON, TESTS / "compatibility/scenario.py"), check=True, env={})
        with tarfile.open(archive, "x:xz") as packed:
            for entry in sorted(home.iterdir()):
                packed.add(entry, entry.name, filter=_of_nobody)
    with DIGESTS.open("a") as digests:
        digests.write(f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n")
    return archive


def _of_nobody(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(freeze(sys.argv[1]))
