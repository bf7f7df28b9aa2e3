"""Collects the licences of the conda packages that a bundle holds."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from package.bundle import ENV, ROOT

# These have no library of their own: their code is compiled into ours.
COMPILED_IN = {"cli11", "cpp-httplib", "nanobind", "nlohmann_json", "tomlplusplus"}
# SQLite is in the public domain, and comes with no text.
NEEDS_NO_TEXT = {"libsqlite"}

type Package = dict[str, Any]


def texts(package: Package) -> dict[Path, Path]:
    """Maps names in the package's folder of licences to files."""
    folder = Path(package["extracted_package_dir"]) / "info" / "licenses"
    found = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
    installed = (Path(file) for file in package["files"] if file.startswith("share/licenses/"))
    return found | {Path(file.name): ENV / file for file in installed}


def write_licences(libraries: Iterable[Path], folder: Path) -> None:
    records = (json.loads(file.read_text()) for file in sorted((ENV / "conda-meta").glob("*.json")))
    packages: dict[str, Package] = {record["name"]: record for record in records}
    owners = {file: name for name, package in packages.items() for file in package["files"]}
    env = ENV.resolve()
    used = {owners[str(file.relative_to(env))] for file in libraries if file.is_relative_to(env)}

    lines = ["Tailrace holds these builds from conda-forge, whose recipes name their sources.", ""]
    for name in sorted(used | COMPILED_IN):
        package = packages[name]
        files = texts(package)
        if "GCC-exception" in package["license"]:
            # GCC's packages have the exception, but not the licence that it amends.
            files[Path("COPYING3")] = texts(packages["ld_impl_linux-64"])[Path("COPYING3")]
        if not files and name not in NEEDS_NO_TEXT:
            raise SystemExit(
                f"The licence of {name} is not in {package['extracted_package_dir']}. If conda's "
                f"cache was cleaned, delete {ENV} and run make again."
            )
        for place, file in files.items():
            (folder / name / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name / place)
        lines.append(f"{name} {package['version']} {package['build']}: {package['license']}")
    (folder / "README").write_text("\n".join(lines) + "\n")
    shutil.copyfile(ROOT / "LICENSE", folder / "LICENSE")
