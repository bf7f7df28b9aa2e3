"""Copies our programs with the libraries that they load, and frees them from this machine."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "release"
ENV = Path(sys.prefix)

NM, PATCHELF, STRIP = (
    ENV / "bin" / name
    for name in ("x86_64-conda-linux-gnu-nm", "patchelf", "x86_64-conda-linux-gnu-strip")
)


def run(*command: object, stdin: str = "") -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def for_each[T, R](action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(action, items))


def symbols(file: Path, *flags: str) -> list[str]:
    return run(NM, "--dynamic", "--just-symbols", *flags, file).split()


def bare_symbols(file: Path, *flags: str) -> set[str]:
    return set(symbols(file, "--without-symbol-versions", *flags))


def needed_by(file: Path) -> list[str]:
    return run(PATCHELF, "--print-needed", file).splitlines()


def replace_needed(file: Path, names: dict[str, str]) -> None:
    if names:
        flags = (word for pair in names.items() for word in ("--replace-needed", *pair))
        run(PATCHELF, *flags, file)


def without_environment(data: bytes) -> bytes:
    """conda writes the environment's path into libraries, which load settings, certificates and
    plugins from there. On another machine anybody might own that path."""
    # For the clients that cannot be given a file: Google's, Azure's, and AWS's for credentials.
    theirs, usual = bytes(ENV / "ssl" / "cacert.pem"), b"/etc/ssl/certs/ca-certificates.crt"
    width = max(len(theirs), len(usual)) + 1
    data = data.replace(theirs.ljust(width, b"\0"), usual.ljust(width, b"\0"))
    prefix = bytes(ENV)
    return data.replace(prefix, b"/none".ljust(len(prefix), b"/")[: len(prefix)])


class Bundle:
    """`programs` maps places under `folder` to built files. Their libraries go to `folder/lib`,
    except for glibc's and those in `leave`."""

    def __init__(self, folder: Path, programs: dict[str, Path], leave: Collection[str] = ()):
        self._lib = folder / "lib"
        listing = run("ldd", *programs.values())
        if "not found" in listing:
            raise SystemExit(f"A library is missing. Run `make build`.\n{listing}")
        loaded = {
            name: Path(path).resolve()
            for name, path in re.findall(r"^\t(\S+) => (.+) \(0x", listing, re.MULTILINE)
        }
        self.libraries = {
            name: path
            for name, path in loaded.items()
            if name not in leave and path.parent in (BUILD.resolve(), (ENV / "lib").resolve())
        }
        self._left = [path for name, path in loaded.items() if name not in self.libraries]
        self._sources = {folder / place: path for place, path in programs.items()}
        self._sources |= {self._lib / name: path for name, path in self.libraries.items()}
        for_each(self._copy, self._sources)

    def _copy(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        run(STRIP, "--strip-debug", "-o", file, self._sources[file])
        # SQLiteCpp asks for SQLite by its path.
        paths = [name for name in needed_by(file) if "/" in name]
        replace_needed(
            file, {path: run(PATCHELF, "--print-soname", path).strip() for path in paths}
        )
        # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH.
        lib = os.path.relpath(self._lib, file.parent)
        run(PATCHELF, "--force-rpath", "--set-rpath", f"$ORIGIN/{lib}", file)
        file.write_bytes(without_environment(file.read_bytes()))
        file.chmod(0o755)

    def isolate(self) -> None:
        """Renames every library and symbol, so that they can share a process with other copies of
        Arrow, OpenSSL or libstdc++.

        New sonames alone, as auditwheel gives, would not do: the loader merges the static
        variables of C++ templates across a whole process, and prefers any library that was loaded
        with RTLD_GLOBAL.
        """

        def defined(files: Iterable[Path]) -> set[str]:
            return set().union(*for_each(lambda file: bare_symbols(file, "--defined-only"), files))

        # jemalloc's `malloc` must go on replacing glibc's, and Python looks for the entry point.
        ours = defined(self._sources) - defined(self._left) - {"PyInit__core"}

        def rename(file: Path) -> None:
            names = "".join(f"{name} {name}.tailrace\n" for name in bare_symbols(file) & ours)
            run(PATCHELF, "--rename-dynamic-symbols", "/dev/stdin", file, stdin=names)
            needed = (name for name in needed_by(file) if name in self.libraries)
            replace_needed(file, {name: f"tailrace-{name}" for name in needed})
            if file.parent == self._lib:
                run(PATCHELF, "--set-soname", f"tailrace-{file.name}", file)
                shutil.move(file, self._lib / f"tailrace-{file.name}")

        for_each(rename, self._sources)


def least_glibc(*files: Path) -> str:
    """The oldest glibc that has all that `files` call, as in "2.34"."""
    wanted = " ".join(name for file in files for name in symbols(file, "--undefined-only"))
    return f"2.{max(map(int, re.findall(r'@GLIBC_2\.(\d+)', wanted)))}"
