"""`timed.py COMMAND...` prints the command's CPU seconds, seconds and peak bytes.

Linux counts a parent's memory in its child's peak, so the parent has to be as small as this.
"""

import os
import sys
import time

started = time.monotonic()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
