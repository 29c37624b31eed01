"""The process in which a remedy runs. It reads the remedy's program from its standard input."""

import errno
import sys
import traceback

from ortperf.system import die_with_parent

NO_SPACE_EXIT_CODE = 28
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(parent_pid: int) -> None:
    die_with_parent(parent_pid)
    try:
        exec(sys.stdin.read(), {"__name__": "__main__"})
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRORS:
            raise
        traceback.print_exc()
        sys.exit(NO_SPACE_EXIT_CODE)
