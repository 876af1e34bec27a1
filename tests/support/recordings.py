"""What five real agent CLIs wrote against a scripted model, packed in `tests/recordings.tar.xz`.

Each AGENT/CASE folder has the agent's `home/`, its `project/`, `hooks.jsonl`, `otlp/`, `stdout.jsonl`, and the right
answer in `expected.json`. To change them, unpack the archive, edit the files, and pack them again:

    PYTHONPATH=tests python -m support.recordings FOLDER
"""

import sys
import tarfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

ARCHIVE = Path(__file__).resolve().parents[1] / "recordings.tar.xz"
_MODIFIED = 1_798_243_200  # 2026-12-26, the day after they were recorded.


def recordings_folder() -> Path:
    """Unpack the recordings, once for each process. Copy a file before changing it."""
    return Path(_unpack().name).resolve()


@cache
def _unpack() -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="recordings-")
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder.name)
    return folder


def pack(folder: Path, target: Path) -> None:
    """Write an archive that depends only on the files' names and contents."""
    with tarfile.open(target, "w:xz", format=tarfile.GNU_FORMAT, preset=8) as archive:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            member = tarfile.TarInfo(file.relative_to(folder).as_posix())
            member.size, member.mtime = file.stat().st_size, _MODIFIED
            with file.open("rb") as content:
                archive.addfile(member, content)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    pack(Path(sys.argv[1]), ARCHIVE)
