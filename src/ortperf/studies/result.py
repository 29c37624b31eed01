"""The Result that every study returns."""

import html
import os
import shlex
from functools import cached_property
from pathlib import Path
from typing import Any

from ortperf.analysis.summary import summarise
from ortperf.errors import MissingExtra, OrtperfError, ResultFileError
from ortperf.files import refuse_overwriting, write_whole
from ortperf.report.formats import image, rows
from ortperf.report.formats.html import to_html
from ortperf.report.formats.markdown import to_markdown
from ortperf.report.layout import appendix, document_for, remarks
from ortperf.schema import result_file
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary


class Result(Measurement, kw_only=True, dict=True):
    """A Plan and its Replicates. Everything shown is computed from those two."""

    @cached_property
    def summary(self) -> Summary:
        return summarise(self)

    @classmethod
    def of(cls, measurement: Measurement) -> "Result":
        return cls(plan=measurement.plan, replicates=measurement.replicates)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise ResultFileError(f"{path} cannot be read: {error.strerror}.") from None
        result = cls.of(result_file.decode(content, os.fspath(path)))
        try:
            result.to_markdown()
        except (ArithmeticError, LookupError, ValueError) as error:
            raise ResultFileError(f"{path} is damaged: its figures do not add up ({error!r}).") from None
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON file, replacing any old one atomically."""
        refuse_overwriting([Path(path)], self.plan.source_files())
        write_whole(Path(path), self.to_json().encode())

    def to_json(self) -> str:
        return result_file.encode(self, self.summary)

    def to_csv(self) -> str:
        return rows.to_csv(rows.result_rows(self.summary))

    def to_markdown(self) -> str:
        return to_markdown(document_for(self, self.summary), remarks(self.summary))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Saves the main chart as .png or .svg."""
        image.check_plot_path(os.fspath(path))
        write_whole(Path(path), image.image(self.charts(), os.fspath(path)))

    def charts(self) -> list[image.Spec]:
        """As Vega-Lite specifications."""
        image.require_charts("A chart")
        from ortperf.report.charts.choice import charts_for

        return charts_for(self, self.summary)

    def to_html(self) -> str:
        document = document_for(self, self.summary, roomy=True)
        return to_html(
            document, remarks(self.summary), self.charts(), appendix(self), shlex.join(self.plan.study.command)
        )

    def _repr_html_(self) -> str:
        """For Jupyter. A frame keeps the page's styles out of the notebook."""
        try:
            page = html.escape(self.to_html())
            return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:640px;border:0"></iframe>'
        except MissingExtra:
            return f"<pre>{html.escape(self.to_markdown())}</pre>"

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each Case."""
        return rows.to_dataframe(rows.result_rows(self.summary))

    @property
    def failed(self) -> bool:
        """A sweep or a tuning expects some of its Cases to fail."""
        failures = [case.status == "failed" for case in self.summary.cases]
        return all(failures) if self.plan.study.kind in ("sweep", "tune") else any(failures)

    def _wanted_check_failed(self) -> bool:
        """Whether outputs were to be held to a tolerance, and could not be read."""
        return any(
            replicate.check_error and self.plan.requires_check(replicate.case) for replicate in self.replicates
        ) and self.plan.study.kind not in ("sweep", "tune")

    @property
    def exit_code(self) -> int:
        """What the command exits with."""
        if self.plan.study.interrupted:
            return 130
        if self.failed or self._wanted_check_failed():
            return 1
        if any(
            case.outputs == "differ" for case in self.summary.cases[: 2 if self.plan.study.kind == "tune" else None]
        ):
            return 4
        gates = {each.gate for each in self.summary.comparisons}
        return 3 if "fail" in gates else 5 if "undecided" in gates else 0

    def __repr__(self) -> str:
        document = document_for(self, self.summary)
        return f"<ortperf.Result {document.title!r}: {' '.join(document.conclusions)}>"


class MeasurementError(OrtperfError):
    """A model failed to load or run. `result` holds whatever had been measured."""

    def __init__(self, result: Result) -> None:
        super().__init__("\n".join(text for tag, text in remarks(result.summary) if tag == "error"))
        self.result = result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a study. `result` holds what had been measured."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def concluded(measurement: Measurement) -> Result:
    result = Result.of(measurement)
    if result.plan.study.interrupted:
        raise Interrupted(result)
    if result.failed:
        raise MeasurementError(result)
    return result
