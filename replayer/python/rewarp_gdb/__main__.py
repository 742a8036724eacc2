"""The file that GDB is given, which it runs as no part of a package."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from rewarp_gdb.commands import install  # noqa: E402

install()
