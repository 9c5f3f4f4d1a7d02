"""Filling in the report's template."""

from functools import cache

import jinja2

from dumpline.model.phrases import non_finite_of, type_of
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Verdict
from dumpline.query.overview import heat_map_of
from dumpline.report import charts
from dumpline.report.cards import card_of, ranks_of, title_of
from dumpline.report.histories import LOSS, curves, key_histories
from dumpline.results.snapshot import Snapshot

# With these limits a page stays under 2 MB, even if every character of every text has to be escaped.
MAX_BINS, MAX_FINDINGS, MAX_LISTED, MAX_TEXT = 3_000, 12, 20, 400


def render(snapshot: Snapshot, verdict: Verdict, *, whole_page: bool) -> str:
    """Otherwise it is a fragment, whose styles don't reach the page around it."""
    heat = heat_map_of(snapshot, MAX_BINS)
    plotted = curves(snapshot)
    listed = verdict.findings[:MAX_FINDINGS]
    # A flight recorder's finding has no step, and an abandoned step is not the history's of that number.
    marked = [
        each for each in listed if each.severity != "note" and verdict.steps and not each.evidence.get("abandoned")
    ]
    template = _templates().get_template("page.html" if whole_page else "summary.html")
    return template.render(
        verdict=verdict,
        attempt=snapshot.attempt,
        ranks=describe("rank", to_spans(verdict.ranks)),
        steps=describe("step", to_spans(verdict.steps)),
        heat=heat,
        bins=charts.bins_of(heat, marked),
        cards=[card_of(snapshot, finding, in_full=not place) for place, finding in enumerate(listed)],
        marked=marked,
        curves=plotted,
        histories=key_histories(snapshot, verdict, has_loss=any(curve.title == LOSS for curve in plotted)),
    )


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("dumpline.report", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {"short": _short, "number": _number, "non_finite": non_finite_of, "typed": type_of}
    templates.filters |= {"ranks": ranks_of, "kind": title_of}
    templates.globals |= {"charts": charts, "most_listed": MAX_LISTED, "most_text": MAX_TEXT}
    return templates


def _short(text: object, most: int = MAX_TEXT) -> str:
    """A name's end says the most."""
    whole = str(text)
    return whole if len(whole) <= most else f"{whole[: most // 2]}…{whole[-most // 2 :]}"


def _number(value: object, digits: int = 4) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else ""
