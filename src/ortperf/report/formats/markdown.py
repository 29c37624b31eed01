"""A Document as GitHub-flavoured Markdown."""

import re
import textwrap
from collections.abc import Iterable

from ortperf.paths import shortened
from ortperf.report.document import Document, Remark, Table
from ortperf.report.text import printable

# The characters that need a backslash before them.
_MARKUP = re.compile(
    r"""
      [\\`*\[\]|~#$!]
    | (?<![^\W_])_ | _(?![^\W_])    # An underscore, unless it is inside a word.
    | (?<=\w):(?=//) | (?<=www)\.   # What would turn an address into a link.
    """,
    re.VERBOSE,
)
# A zero-width space follows each @, which would otherwise notify the user of that name.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;&#8203;"})


def _escaped(text: str) -> str:
    one_line = printable(shortened(text), lines=True).replace("\n", " ")
    return _MARKUP.sub(r"\\\g<0>", one_line).translate(_ENTITIES)


def _table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(table: Table) -> str:
    alignments = ["---" if index in table.text_columns else "---:" for index in range(len(table.columns))]
    lines = [_table_line(map(_escaped, table.columns)), _table_line(alignments)]
    lines += [_table_line(map(_escaped, row)) for row in table.rows]
    heading = f"**{_escaped(table.title)}**\n\n" if table.title else ""
    return heading + "\n".join(lines)


def _code_block(title: str, code: str) -> str:
    """Indented, since the code itself could close a fence."""
    return f"{title}:\n\n" + textwrap.indent(printable(code, lines=True), "    ")


def to_markdown(document: Document, remarks: Iterable[Remark]) -> str:
    paragraphs = [
        f"### {_escaped(document.title)}",
        *(f"**{_escaped(sentence)}**" for sentence in document.conclusions),
        *(_table(table) for table in document.tables),
        *(_code_block(title, code) for title, code in document.code),
        "\n".join(f"- **{tag}**: {_escaped(text)}" for tag, text in remarks),
        "\n".join(f"- {name}: {_escaped(text)}" for name, text in document.facts),
        _escaped(document.dateline),
    ]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph) + "\n"
