"""One self-contained page. Plots are inline SVG, so labels in any script use the reader's fonts."""

from functools import cache

import jinja2

from ptheta.report.records import ImageReport, Report, TopicReport

_TEMPLATES = {Report: "report.html", TopicReport: "topics.html", ImageReport: "images.html"}


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("ptheta.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(report: Report | TopicReport | ImageReport) -> str:
    return _templates().get_template(_TEMPLATES[type(report)]).render(report=report)
