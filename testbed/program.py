"""Running a program as a user would, with nothing left running afterwards."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from testbed.waiting import PATIENCE_S, wait_until

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / os.environ.get("TAILRACE_TEST_PRESET", "release")


class Process:
    """A started program. Its output goes to files, so it never blocks and is readable meanwhile."""

    def __init__(
        self, command: list[str], logs: Path, cwd: Path, env: Mapping[str, str], stdin: bytes
    ) -> None:
        self._command = command
        self._logs = logs
        logs.mkdir(parents=True)
        (logs / "stdin").write_bytes(stdin)
        with (
            (logs / "stdin").open("rb") as source,
            (logs / "stdout").open("wb") as out,
            (logs / "stderr").open("wb") as err,
        ):
            self._popen = subprocess.Popen(
                command, stdin=source, stdout=out, stderr=err, cwd=cwd, env={**os.environ, **env}
            )
        self.pid = self._popen.pid

    @property
    def stdout_bytes(self) -> bytes:
        return (self._logs / "stdout").read_bytes()

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return (self._logs / "stderr").read_text(errors="replace")

    @property
    def returncode(self) -> int | None:
        """None while the process runs; minus the signal's number if one ended it."""
        return self._popen.poll()

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def freeze(self) -> None:
        """Returns once every thread has stopped. `thaw` lets them go on."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def wait(self, exit_code: int | None = 0, timeout: float = PATIENCE_S) -> Self:
        """Fails unless the process ends in time with `exit_code`; None accepts any."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(timeout)
        if self.returncode is None:
            raise TimeoutError(f"still running after {timeout} s: {self}")
        if exit_code not in (None, self.returncode):
            raise AssertionError(f"exit code {self.returncode}, not {exit_code}: {self}")
        return self

    def wait_for_output(self, text: str, timeout: float = PATIENCE_S, times: int = 1) -> None:
        """Fails unless `text` appears that often on standard output or standard error in time."""

        def seen() -> bool:
            ended = self.returncode is not None
            found = self.stdout.count(text) + self.stderr.count(text) >= times
            if ended and not found:
                raise AssertionError(f"ended without printing {text!r}: {self}")
            return found

        wait_until(seen, f"the output {text!r}", timeout=timeout)

    @contextlib.contextmanager
    def printing(self, text: str) -> Iterator[None]:
        """After the block, waits for `text` to have appeared once more than before it."""
        before = self.stdout.count(text) + self.stderr.count(text)
        yield
        self.wait_for_output(text, times=before + 1)

    def status(self, field: str) -> str:
        """Returns what the kernel says of the running process, such as `VmRSS` in KiB."""
        return Path(f"/proc/{self.pid}/status").read_text().partition(f"{field}:")[2].split()[0]

    def _handles(self, number: int) -> bool:
        return bool(int(self.status("SigCgt"), 16) >> (number - 1) & 1)

    def stop(self, exit_code: int | None = 0, timeout: float = PATIENCE_S) -> Self:
        """Sends SIGTERM, then does as `wait`. For exit code 0, there must first be a handler."""
        if exit_code == 0:
            wait_until(
                lambda: self.returncode is not None or self._handles(signal.SIGTERM), "a handler"
            )
        self.signal(signal.SIGTERM)
        return self.wait(exit_code, timeout)

    def kill(self) -> None:
        """Sends SIGKILL, which also ends a frozen process."""
        self._popen.kill()
        self._popen.wait()

    def __repr__(self) -> str:
        return (
            f"{shlex.join(self._command)}\n--- stdout\n{self.stdout[-4000:]}"
            f"\n--- stderr\n{self.stderr[-4000:]}"
        )


class Program:
    """Starts `path` in `cwd`, with arguments passed through `str`. Leaving the context kills it."""

    def __init__(self, path: Path, cwd: Path, logs: Path) -> None:
        self.path = path
        self.processes: list[Process] = []
        self._cwd = cwd
        self._logs = logs

    def start(
        self,
        *args: object,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Process:
        process = Process(
            [str(self.path), *map(str, args)],
            self._logs / str(len(self.processes)),
            cwd or self._cwd,
            env or {},
            stdin.encode() if isinstance(stdin, str) else stdin,
        )
        self.processes.append(process)
        return process

    def run(
        self,
        *args: object,
        exit_code: int | None = 0,
        timeout: float = PATIENCE_S,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Process:
        return self.start(*args, stdin=stdin, env=env, cwd=cwd).wait(exit_code, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
