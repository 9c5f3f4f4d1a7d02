"""Filling in the report's template."""

from functools import cache

import jinja2

from dumpline.model.phrases import non_finite_of, type_of
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Verdict
from dumpline.query.overview import heat_map_of
from dumpline.report import charts
from dumpline.report.histories import key_histories
from dumpline.results.snapshot import Snapshot

# With these limits a page stays under 2 MB, even if every character of every text has to be escaped.
MAX_BINS, MAX_FINDINGS, MAX_LISTED, MAX_TEXT = 3_000, 12, 20, 400


def render(snapshot: Snapshot, verdict: Verdict, *, whole_page: bool) -> str:
    """Otherwise it is a fragment, whose styles don't reach the page around it."""
    heat = heat_map_of(snapshot, MAX_BINS)
    template = _templates().get_template("page.html" if whole_page else "summary.html")
    return template.render(
        verdict=verdict,
        attempt=snapshot.attempt,
        ranks=describe("rank", to_spans(verdict.ranks)),
        steps=describe("step", to_spans(verdict.steps)),
        heat=heat,
        bins=charts.bins_of(heat),
        histories=[(each, charts.plot_of(each.rows)) for each in key_histories(snapshot, verdict)],
        charts=charts,
        most_findings=MAX_FINDINGS,
        most_listed=MAX_LISTED,
    )


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("dumpline.report", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {"short": _short, "number": _number, "non_finite": non_finite_of, "typed": type_of}
    return templates


def _short(text: object) -> str:
    """A name's end says the most."""
    whole = str(text)
    return whole if len(whole) <= MAX_TEXT else f"{whole[: MAX_TEXT // 2]}…{whole[-MAX_TEXT // 2 :]}"


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else ""
