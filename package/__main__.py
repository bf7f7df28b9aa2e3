"""The steps of `make package`."""

import argparse
import platform
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from package.bundle import BUILD, ROOT, Bundle, for_each, least_glibc, run
from package.licences import write_licences

BINARY = BUILD / "tailrace"
MODULE = BUILD / "python" / "tailrace" / "_core.abi3.so"
DIST = ROOT / "dist"

COMPLETIONS = {
    "bash": "bash-completion/completions/tailrace",
    "fish": "fish/vendor_completions.d/tailrace.fish",
    "zsh": "zsh/site-functions/_tailrace",
}


def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry.replace(uid=0, gid=0, uname="root", gname="root", mode=mode, deep=False)


def make_archive() -> None:
    version = run(BINARY, "--version").split()[1]
    name = f"tailrace-{version}-linux-{platform.machine()}"
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder = Path(scratch) / name
        bundle = Bundle(folder, {"bin/tailrace": BINARY})
        share = folder / "share"
        write_licences(bundle.libraries.values(), share / "licenses")
        for shell, place in COMPLETIONS.items():
            (share / place).parent.mkdir(parents=True)
            (share / place).write_text(run(folder / "bin" / "tailrace", "completions", shell))
        for place in ("docs", "deploy"):
            shutil.copytree(ROOT / place, folder / place)
        for place in ("README.md", "CHANGELOG.md", "LICENSE"):
            shutil.copy(ROOT / place, folder)
        packed = Path(scratch) / f"{name}.tar.gz"
        with tarfile.open(packed, "w:gz", compresslevel=6) as archive:
            archive.add(folder, name, filter=owned_by_root)
        shutil.move(packed, DIST)


def make_wheel() -> None:
    """scikit-build-core calls back to `fill_wheel`, by way of CMakeLists.txt in this folder."""
    # What comes from conda-forge is built for an older glibc than ours is.
    glibc = least_glibc(BINARY, MODULE, BUILD / "libtailrace.so").replace(".", "_")
    tag = f"cp312-abi3-manylinux_{glibc}_{platform.machine()}"
    flags = ["--quiet", "--no-build-isolation", "--no-deps", f"--config-settings=wheel.tags={tag}"]
    run(sys.executable, "-m", "pip", "wheel", *flags, "--wheel-dir", DIST, ROOT)


def fill_wheel(folder: Path) -> None:
    # A process can have only one unwinder, and glibc loads the system's.
    programs = {"bin/tailrace": BINARY, MODULE.name: MODULE}
    bundle = Bundle(folder, programs, leave={"libgcc_s.so.1"})
    bundle.isolate()
    write_licences(bundle.libraries.values(), folder / "licenses")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m package", description=__doc__)
    parser.add_argument("--fill-wheel", type=Path, metavar="FOLDER", help="only fill this package")
    if folder := parser.parse_args().fill_wheel:
        fill_wheel(folder)
        return
    DIST.mkdir(exist_ok=True)
    for old in DIST.glob("tailrace-*"):
        if old.is_file():
            old.unlink()
    for_each(lambda make: make(), [make_archive, make_wheel])
    print(*sorted(DIST.glob("tailrace-*.*")), sep="\n")


if __name__ == "__main__":
    main()
