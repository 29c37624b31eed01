"""Frames the messages between the engine and a worker: a length, then plain Python data."""

from __future__ import annotations

import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any


def send(pipe: IO[bytes], message: Any) -> None:
    body = marshal.dumps(message)
    pipe.write(len(body).to_bytes(8, "little") + body)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Raises EOFError once the other end has gone."""
    return marshal.loads(pipe.read(int.from_bytes(pipe.read(8), "little")))
