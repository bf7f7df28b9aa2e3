"""Runs a command, then prints its CPU seconds and peak KiB. Its own output goes to standard error.

Linux starts a child's peak memory at its parent's, so the parent has to be this small.
"""

import os
import sys

if __name__ == "__main__":
    pid = os.posix_spawn(
        sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)]
    )
    _, status, usage = os.wait4(pid, 0)
    print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
    sys.exit(os.waitstatus_to_exitcode(status))
