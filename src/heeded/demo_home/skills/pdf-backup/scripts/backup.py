"""A stand-in. The demo's transcripts hold what the script printed, and not its source."""

import sys

print(f"backed up {sys.argv[1]}")
