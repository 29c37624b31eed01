"""The machine that runs a model: this one, or one that ssh reaches."""

import re
from typing import NamedTuple

LOCAL = "local"

_HIGHEST_PORT = 65535
# No part may begin with a dash, which ssh would take for an option.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\da-fA-F:][\w:.%]*)\])"
    r"(?::(?P<port>\d{1,5}))?(?P<python>/[^\0]*)?"
)


class SshAddress(NamedTuple):
    destination: str  # With the user, as ssh takes it.
    port: int | None
    python: str


def ssh_address(target: str) -> SshAddress:
    """Raises ValueError. The path is taken as it is written, without a URL's escapes."""
    found = _ADDRESS.fullmatch(target)
    if not found:
        raise ValueError(f"it is '{LOCAL}' or ssh://[USER@]HOST[:PORT][/PATH/TO/PYTHON], and a host has no '-' first")
    port = int(found["port"]) if found["port"] else None
    if port is not None and not 0 < port <= _HIGHEST_PORT:
        raise ValueError(f"a port is from 1 to {_HIGHEST_PORT}")
    destination = "@".join(filter(None, [found["user"], found["host"] or found["ipv6"]]))
    return SshAddress(destination, port, found["python"] if (found["python"] or "/") != "/" else "python3")


def read_target(given: object) -> str:
    if not isinstance(given, str):
        raise ValueError(f"it is text, not {type(given).__name__}")
    if given != LOCAL:
        ssh_address(given)
    return given
