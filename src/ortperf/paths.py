"""Paths as a shared report shows them: without the folders that name the user."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_EXPANDER = "os.path.expanduser"


def shortened(text: str) -> str:
    """Each path in the text starts from the working folder if it lies there, or else from ~."""
    for folder, start in ((os.getcwd(), ""), (os.path.expanduser("~"), f"~{os.sep}")):
        if Path(folder).name:  # The root is no secret.
            text = re.sub(rf"(?<![\w.~/\\-]){re.escape(folder + os.sep)}", start.replace("\\", "\\\\"), text)
    return text


def path_expression(path: str) -> str:
    """Python that gives the path, when it runs in the working folder."""
    short = shortened(path)
    return f"{_EXPANDER}({short!r})" if short != path and short.startswith(f"~{os.sep}") else repr(short)


def imports_for(lines: Iterable[str]) -> list[str]:
    """What lines of Python with such expressions need."""
    return ["import os"] if any(_EXPANDER in line for line in lines) else []
