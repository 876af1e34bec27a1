"""Feed heeded an input past each documented limit, under a cap on memory and time. It needs Linux."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from oversized.running import main

sys.exit(main(sys.argv[1:]))
