"""What `evaluate` returns."""

import html
from dataclasses import asdict, dataclass

import pandas as pd

from ptheta.core.atomic import PathLike, replacing
from ptheta.core.errors import suggest
from ptheta.report.html import render
from ptheta.report.records import ImageReport, Measure, Report, TopicReport


class Page:
    report: Report | TopicReport | ImageReport

    def save(self, path: PathLike) -> None:
        """Write the report: one HTML file that needs nothing else."""
        with replacing(path) as draft:
            draft.write_text(render(self.report), encoding="utf-8")

    def _repr_html_(self) -> str:
        page = html.escape(render(self.report))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:640px;border:0"></iframe>'


@dataclass(frozen=True, repr=False)
class Evaluation(Page):
    """`evaluation["detection_auc"]` is a measure, with its `synthetic` and `real` figures."""

    report: Report | ImageReport

    @property
    def verdict(self) -> str:
        """The gravest finding, such as "copies its training data" or "loses dependence"."""
        return self.report.findings[0].verdict

    @property
    def findings(self) -> dict[str, str]:
        """Every finding, with its reason."""
        return {finding.verdict: finding.reason for finding in self.report.findings}

    @property
    def measures(self) -> dict[str, Measure]:
        return {measure.name: measure for measure in self.report.measures}

    def __getitem__(self, name: str) -> Measure:
        if name not in self.measures:
            raise KeyError(f"There is no measure {name!r} here. {suggest(name, self.measures)}")
        return self.measures[name]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.report.measures)).set_index("name")

    def __repr__(self) -> str:
        lines = [
            f"The synthetic data {verdict}. {reason}" for verdict, reason in self.findings.items()
        ]
        figures = self.to_frame()[["synthetic", "real"]].astype(float).rename_axis(None)
        return "\n".join(
            [
                *lines,
                "",
                figures.to_string(float_format="{:.4f}".format, na_rep=""),
                "",
                self.report.basis,
            ]
        )
