"""The file that GDB is given, which it runs as no part of a package."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from rewarp_monitor import give_up  # noqa: E402

try:
    from rewarp_gdb.commands import install

    install()
except Exception as error:
    give_up(error)
