"""The process in which a remedy runs. It reads the arguments of `make` from its standard input, as JSON."""

import errno
import json
import sys
import traceback

from ortperf.system import die_with_parent

NO_SPACE_EXIT_CODE = 28
NOT_APPLICABLE_EXIT_CODE = 29
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(parent_pid: int) -> None:
    die_with_parent(parent_pid)
    from ortperf.remedies.graphs import NotApplicable  # The parent reads the exit codes, and does without these.
    from ortperf.remedies.pipeline import make

    try:
        make(*json.load(sys.stdin))
    except NotApplicable:
        sys.exit(NOT_APPLICABLE_EXIT_CODE)
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRORS:
            raise
        traceback.print_exc()
        sys.exit(NO_SPACE_EXIT_CODE)
