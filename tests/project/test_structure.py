"""What docs/architecture.md promises of the source, beyond what import-linter holds."""

import ast
import runpy
from pathlib import Path

from ortperf.studies.catalog import STUDIES

ROOT = Path(__file__).parents[2]


def test_the_generated_files_are_current():
    generated = runpy.run_path(ROOT / "tools/generate.py")["generated_files"]()
    assert [path.name for path, text in generated.items() if path.read_text() != text] == [], "run 'make schema'"


def test_nothing_compares_the_kind_of_a_study_with_a_name():
    def names_a_study(node):
        return any(isinstance(part, ast.Constant) and part.value in list(STUDIES) for part in ast.walk(node))

    found = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "src/ortperf").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        and ast.unparse(node.left).endswith(("kind", "declaration.name"))
        and names_a_study(node)
    ]
    assert [place for place in found if not place.startswith("upgrade.py")] == []
