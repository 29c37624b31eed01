"""The Result that every study returns."""

import html
import os
import shlex
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from ortperf.analysis.outcome import exit_code
from ortperf.analysis.summary import conclude
from ortperf.errors import MissingExtra, OrtperfError, ResultFileError, unknown_name
from ortperf.planning.guard import OutputGuard
from ortperf.report.formats import image, rows
from ortperf.report.formats.exports import EXPORTS
from ortperf.report.formats.html import to_html
from ortperf.report.formats.markdown import to_markdown
from ortperf.report.layout import appendix, charts_for, document_for, remarks
from ortperf.schema import result_file
from ortperf.schema.measurement import Measurement
from ortperf.schema.secrets import without_secrets
from ortperf.schema.summary import Summary
from ortperf.studies.catalog import BINDINGS, FUNCTIONS

if TYPE_CHECKING:
    import pandas


class Result(Measurement, kw_only=True, dict=True):
    """A Plan and its Replicates. Everything shown is computed from those two."""

    @cached_property
    def summary(self) -> Summary:
        """The figures, comparisons and findings."""
        own_module = f"ortperf.studies.{self.plan.study.kind}.conclude"
        conclude_study: Callable[[Measurement], Summary] = (
            import_module(own_module).conclude if find_spec(own_module) else conclude
        )
        return conclude_study(self)

    @classmethod
    def of(cls, measurement: Measurement) -> "Result":
        return cls(plan=measurement.plan, replicates=measurement.replicates)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        """Opens a JSON file that this release, or any earlier one, saved."""
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise ResultFileError(f"{path} cannot be read: {error.strerror}.") from None
        result = cls.of(without_secrets(result_file.decode(content, os.fspath(path))))
        if result.plan.study.kind not in FUNCTIONS.keys() - {BINDINGS.name}:
            raise ResultFileError(
                f"{path} is of a study that this ortperf lacks, {result.plan.study.kind!r}. Upgrade ortperf."
            )
        try:
            result.to_markdown()  # Damage that the types cannot show comes to light here.
        except (ArithmeticError, LookupError, ValueError) as error:
            raise ResultFileError(f"{path} is damaged: its figures do not add up ({error!r}).") from None
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON file, replacing any old one atomically."""
        OutputGuard.of_plan(self.plan).write(Path(path), self.to_json().encode())

    def to_json(self) -> str:
        """Everything, with the raw timings."""
        return result_file.encode(self, self.summary)

    def to_csv(self) -> str:
        """A row for each Case, or for each operator type of a profile."""
        return rows.to_csv(rows.result_rows(self.summary))

    def export(self, service: Literal["bencher", "bencher-v1", "github"]) -> str:
        """JSON for Bencher, or for github-action-benchmark's customSmallerIsBetter."""
        if service not in EXPORTS:
            raise unknown_name("export format", service, EXPORTS)
        return EXPORTS[service](self, self.summary)

    def to_markdown(self) -> str:
        return to_markdown(document_for(self, self.summary), remarks(self.summary))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Saves the main chart as .png or .svg."""
        image.check_plot_path(os.fspath(path))
        OutputGuard.of_plan(self.plan).write(Path(path), image.image(self.charts(), os.fspath(path)))

    def charts(self) -> list[image.Spec]:
        """As Vega-Lite specifications."""
        image.require_charts("A chart")
        return charts_for(self, self.summary)

    def to_html(self) -> str:
        """One page with charts, which has no script and makes no request."""
        study = self.plan.study
        document = document_for(self, self.summary, roomy=True)
        command = f"# {study.cannot_repeat}" if study.cannot_repeat else shlex.join(study.command)
        return to_html(document, remarks(self.summary), self.charts(), appendix(self), command)

    def _repr_html_(self) -> str:
        """For Jupyter. A frame keeps the page's styles out of the notebook."""
        try:
            page = html.escape(self.to_html())
            return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:640px;border:0"></iframe>'
        except MissingExtra:
            return f"<pre>{html.escape(self.to_markdown())}</pre>"

    def to_dataframe(self) -> "pandas.DataFrame":
        """A pandas DataFrame with a row for each Case."""
        return rows.to_dataframe(rows.result_rows(self.summary))

    @property
    def failed(self) -> bool:
        """Whether a Case that had to run did not, or the study could not get to its end."""
        return self.summary.has_failed

    @property
    def exit_code(self) -> int:
        """What the command exits with. It follows from `summary.outcome`."""
        return exit_code(self.summary)

    def check(self) -> None:
        """Raises AssertionError unless the command would exit with 0. For tests: `run(m, budgets=...).check()`."""
        __tracebackhide__ = True  # So that pytest shows the caller's line.
        if self.exit_code:
            document = document_for(self, self.summary)
            problems = [f"{tag}: {text}" for tag, text in remarks(self.summary) if tag != "note"]
            raise AssertionError("\n".join([*document.conclusions, *problems]))

    def __repr__(self) -> str:
        document = document_for(self, self.summary)
        return f"<ortperf.Result {document.title!r}: {' '.join(document.conclusions)}>"


class _WithResult(BaseException):
    """An exception that is made from a Result alone, and is pickled as that."""

    result: Result

    def __reduce__(self) -> tuple[type[Self], tuple[Result]]:
        return type(self), (self.result,)


class MeasurementError(_WithResult, OrtperfError):
    """A model failed to load or run. `result` holds whatever had been measured."""

    def __init__(self, result: Result) -> None:
        errors = [text for tag, text in remarks(result.summary) if tag == "error"]
        super().__init__("\n".join(errors))
        self.result = result


class NotSaved(_WithResult, ResultFileError):
    """A sweep ran to its end, and its file could not be written. `result` holds it all."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.plan.study.save_error)
        self.result = result


class Interrupted(_WithResult, KeyboardInterrupt):
    """Ctrl-C during a study. `result` holds what had been measured."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result
