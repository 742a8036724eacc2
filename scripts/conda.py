"""Installs packages of conda-forge into a folder. It needs only py-rattler, from PyPI."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from rattler import BuildString, Gateway, GenericVirtualPackage, PackageName, Version, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]
PLATFORMS = ["linux-64", "noarch"]
# Packages for CUDA ask for a driver, which the software device stands in for.
DRIVER = GenericVirtualPackage(PackageName("__cuda"), Version("13.0"), BuildString("0"))


async def create(folder: Path, specs: list[str], without: list[str], is_exact: bool) -> None:
    gateway = Gateway()
    if is_exact:
        found = await gateway.query(CHANNELS, PLATFORMS, specs, recursive=False)
        records = list({it.name.normalized: it for subdir in found for it in subdir}.values())
    else:
        machine = [it.into_generic() for it in VirtualPackage.detect()]
        machine = [it for it in machine if it.name != DRIVER.name] + [DRIVER]
        records = await solve(CHANNELS, specs, gateway, PLATFORMS, virtual_packages=machine)
    records = [it for it in records if it.name.normalized not in without]
    # Beside the folder, so that files are linked and not copied.
    with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
        await install(records, folder, cache_dir=Path(cache), show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--without", nargs="+", default=[], help="dependencies to leave out")
    parser.add_argument("--no-deps", action="store_true")
    arguments = parser.parse_args()
    asyncio.run(create(arguments.folder, arguments.specs, arguments.without, arguments.no_deps))


if __name__ == "__main__":
    main()
