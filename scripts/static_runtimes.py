"""Adds releases of NVIDIA's static runtime to the table by which rewarp recognises them without symbols."""

import argparse
import re
import struct
import subprocess
import zlib
from pathlib import Path

NAMES = Path(__file__).resolve().parent.parent / "plugins/cuda-hip/src/names"
TABLE = NAMES / "releases.txt"
HEADINGS = ["release", "functions", "span", "hash"]
ABSENT = "-"

Column = dict[str, str]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def function_starts(archive: Path) -> list[int]:
    """The offsets in `.text` at which the unwinding tables say that a function starts."""
    sections = output("readelf", "--relocs", "--wide", archive).split("Relocation section ")
    frames = next(section for section in sections if section.startswith("'.rela.eh_frame'"))
    return sorted({int(offset, 16) for offset in re.findall(r" \.text \+ (\w+)", frames)})


def describe(release: str, archive: Path) -> Column:
    starts = function_starts(archive)
    offsets = [start - starts[0] for start in starts]
    column = {
        "release": release,
        "functions": str(len(offsets)),
        "span": str(offsets[-1]),
        "hash": str(zlib.crc32(struct.pack(f"<{len(offsets)}Q", *offsets))),
    }
    known = {line.split()[0] for line in (NAMES / "runtime.txt").read_text().splitlines()[1:]}
    symbols = re.findall(r"^(\w+) .* F \.text\t.* (\w+)$", output("objdump", "--syms", archive), re.MULTILINE)
    for address, name in symbols:
        if name in known:
            column[name] = str(starts.index(int(address, 16)))
    return column


def read_table() -> list[Column]:
    rows = [line.split() for line in TABLE.read_text().splitlines()]
    count = len(rows[0]) if rows else 0
    return [{row[0]: row[place] for row in rows if row[place] != ABSENT} for place in range(1, count)]


def write_table(columns: list[Column]) -> None:
    functions = sorted({name for column in columns for name in column} - set(HEADINGS))
    rows = [[name, *(column.get(name, ABSENT) for column in columns)] for name in HEADINGS + functions]
    TABLE.write_text("".join(" ".join(row) + "\n" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="such as 13.0.96")
    parser.add_argument("archive", type=Path, help="its libcudart_static.a")
    arguments = parser.parse_args()
    columns = read_table()
    new = describe(arguments.release, arguments.archive)
    twin = next((column for column in columns if column["hash"] == new["hash"]), None)
    if twin is None:
        columns.append(new)
    elif twin != new | {"release": twin["release"]}:
        parser.error(f"{twin['release']} has the same hash, but other functions")
    elif arguments.release not in twin["release"].split(","):
        twin["release"] += f",{arguments.release}"
    write_table(columns)


if __name__ == "__main__":
    main()
