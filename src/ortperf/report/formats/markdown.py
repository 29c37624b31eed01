"""A Document as GitHub-flavoured Markdown."""

import re
import textwrap
from collections.abc import Iterable

from ortperf.report.document import Document, Table, printable

_MARKUP = re.compile(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;&#8203;"}  # The last would notify a user.


def _text(text: str) -> str:
    marked = _MARKUP.sub(r"\\\g<0>", printable(text, lines=True).replace("\n", " "))
    return "".join(_ENTITIES.get(character, character) for character in marked)


def _table(table: Table) -> str:
    rule = ["---" if index in table.text_columns else "---:" for index in range(len(table.columns))]
    rows = [map(_text, table.columns), rule, *(map(_text, row) for row in table.rows)]
    heading = f"**{_text(table.title)}**\n\n" if table.title else ""
    return heading + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def to_markdown(document: Document, remarks: Iterable[tuple[str, str]]) -> str:
    parts = [
        f"### {_text(document.title)}",
        *(f"**{_text(sentence)}**" for sentence in document.conclusions),
        *map(_table, document.tables),
        *(f"{title}:\n\n" + textwrap.indent(printable(code, lines=True), "    ") for title, code in document.code),
        "\n".join(f"- **{tag}**: {_text(text)}" for tag, text in remarks),
        "\n".join(f"- {name}: {_text(fact)}" for name, fact in document.facts),
        _text(document.dateline),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"
