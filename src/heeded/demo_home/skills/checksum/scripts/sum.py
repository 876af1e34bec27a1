"""A stand-in. The demo's transcripts hold what the script printed, and not its source."""

import hashlib
import sys
from pathlib import Path

if not (file := Path(sys.argv[1])).is_file():
    sys.stderr.write(f"cannot read {file}\n")
    raise SystemExit(3)
print(hashlib.sha256(file.read_bytes()).hexdigest())
