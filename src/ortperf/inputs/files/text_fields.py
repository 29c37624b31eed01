"""Which columns or fields hold the text. One choice serves a whole file, and where two are possible it asks."""

from collections.abc import Collection, Sequence

from ortperf.errors import InputError
from ortperf.inputs.files.headers import INDEX_NAMES, Start, bare, is_full, named_columns
from ortperf.inputs.files.labels import Labels
from ortperf.inputs.files.numerals import is_missing, is_number
from ortperf.inputs.files.table import NO_SEPARATOR, Row, Table, read_table
from ortperf.units import listed

MESSAGES = "messages"

# A pair goes to the model as one sequence.
_PAIRS = (
    ("text", "textpair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("query", "passage"),
    ("query", "document"),
)
_SINGLES = ("text", "sentence", "prompt", "content", "query", "question", "input", "document", "instruction")
_MOST_TITLE_ROWS = 5
_ADVICE = "Name the one with the text with --column, or two for a pair."


def _has_known_name(names: Sequence[str]) -> bool:
    present = set(map(bare, names))
    return bool(present & set(_SINGLES)) or any(present >= set(pair) for pair in _PAIRS)


def text_fields(names: Sequence[str], with_words: Collection[str], source: object, noun: str) -> list[str]:
    """Those with a usual name, or else the only one of `with_words` that is no index. `names` has no label."""
    by_bare = {bare(name): name for name in reversed(names)}
    known = [name for name in by_bare if name in _SINGLES]
    pair = next((pair for pair in _PAIRS if set(pair) <= by_bare.keys()), ())
    found = [by_bare[name] for name in dict.fromkeys([*pair, *known])]
    if not found and MESSAGES in by_bare:
        raise InputError(f"{source} holds conversations, which 'ortperf generate' takes. {_ADVICE}")
    found = found or [name for name in names if name in with_words and bare(name) not in INDEX_NAMES]
    if len(found) != (len(pair) or 1):
        raise InputError(f"{source} has the {noun}s {listed(list(filter(None, names)) or ['none'])}. {_ADVICE}")
    return found


def _columns_with_words(table: Table, below: Row) -> list[int]:
    rows = [row.cells for row in table.head if row.line > below.line and table.spans(row)]
    return [
        column for column in table.columns if not all(is_number(row[column]) or is_missing(row[column]) for row in rows)
    ]


def _header_of_several(table: Table, labels: Labels) -> Row | None:
    """The first full row, if anything shows it to be one. A later row needs two usual names, since it may be data."""
    rows = [row for row in table.head if table.spans(row)][: _MOST_TITLE_ROWS + 1]
    wide_rows = (row for row in rows if sum(map(bool, row.cells)) > 1 and _has_known_name(row.cells))
    first = min([*(row for row in rows if is_full(row, table)), *wide_rows], default=rows[0])

    def has_side_name(row: Row) -> bool:
        return bool(labels.column_among(row.cells)) or any(bare(cell) in INDEX_NAMES for cell in row.cells if cell)

    if _has_known_name(first.cells) or has_side_name(first):
        return first
    if later := next((row for row in rows if _has_known_name(row.cells) and has_side_name(row)), None):
        return later
    is_above_numbers = 0 < len(_columns_with_words(table, first)) < len(table.columns)
    return first if is_above_numbers and not any(map(is_number, first.cells)) else None


def _start_of_one(table: Table) -> Start:
    """A usual name is the header if it comes first, or after a title that an empty line or a '#' marks."""
    above: list[Row] = []
    for row in table.head[: _MOST_TITLE_ROWS + 1]:
        name = row.cells[table.columns.start]
        if _has_known_name([name]):
            if above and row.line == above[-1].line + 1 and not above[-1].cells[0].startswith("#"):
                raise InputError(
                    f"In {table.path}, '{name}' in line {row.line} may be the header or a text. If it is the header, "
                    f"give --column {name}. If not, add the header 'text' as the first line."
                )
            return Start.below(row, table)
        above.append(row)
    return Start(None, 0)


def _as_one_column(table: Table, asked: Sequence[str]) -> Table:
    """Texts hold commas, and a file of one column need not put them in quotes."""
    first = table.head[0].cells
    is_named = len(first) == 1 and (_has_known_name(first) or bare(first[0]) in map(bare, asked))
    has_no_tabs = table.path.suffix.lower() == ".tsv" and table.separator != "\t"
    return read_table(table.path, NO_SEPARATOR) if is_named or has_no_tabs else table


def text_columns(table: Table, labels: Labels, asked: Sequence[str]) -> tuple[Table, Start, list[int]]:
    """With the table as it is to be read."""
    header = _header_of_several(table, labels) if len(table.columns) > 1 else None
    has_asked = any(table.spans(row) and set(map(bare, asked)) <= set(map(bare, row.cells)) for row in table.head[:1])
    if header is None and not (asked and has_asked):
        table = _as_one_column(table, asked)
    start = Start.below(header, table) if header else Start(None, 0)
    if asked:
        return table, *named_columns(asked, table, start)
    if len(table.columns) == 1:
        return table, _start_of_one(table), list(table.columns)
    if start.header is None:
        names = listed([cell for cell in table.head[0].cells if cell])
        raise InputError(f"{table.path} has several columns, which begin with {names}. {_ADVICE}")
    cells = start.header.cells
    others = [cells[column] for column in table.columns if cells[column] != labels.column_among(cells)]
    with_words = others if len(others) == 1 else [cells[column] for column in _columns_with_words(table, start.header)]
    return table, start, [cells.index(name) for name in text_fields(others, with_words, table.path, "column")]
