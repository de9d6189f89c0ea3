"""The report as one self-contained page."""

import base64
import io
from functools import cache
from html import escape
from importlib.util import find_spec
from typing import Any

from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._results import text
from sklearn_idiv._results.chart import Chart
from sklearn_idiv._results.style import BLUE, COLOURS, GREY
from sklearn_idiv._results.summary import SeriesSummary, Summary

MAX_BARS = 10
# A table's further rows are folded away, and a chart with more batches marks only the degraded ones.
SHOWN_ROWS, MARKED_BATCHES = 8, 100


@cache
def _templates() -> Any:
    jinja = import_extra("jinja2")
    loader = jinja.PackageLoader("sklearn_idiv._results")
    return jinja.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def _encoded(image: Any) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()


def render_page(result: Summary) -> str:
    """Fill in the page."""
    return (
        _templates()
        .get_template("assessment.html")
        .render(
            result=result,
            text=text,
            colours=COLOURS,
            drivers=text.notable_drivers(result, MAX_BARS),
            changes=text.notable_changes(result, MAX_BARS),
            shares=text.notable_shares(result, MAX_BARS),
            images=[(_encoded(row.picture), text.caption(row, result.loss)) for row in result.pictures()],
        )
    )


def render_series(title: str, batches: SeriesSummary | None, segments: SeriesSummary | None) -> str:
    """Fill in the page of many batches, of segments, or of both."""
    return (
        _templates()
        .get_template("series.html")
        .render(
            title=title,
            batches=batches,
            segments=segments,
            charts=list(map(Chart, batches.tracks if batches else ())),
            text=text,
            colours=COLOURS,
            grey=GREY,
            blue=BLUE,
            rows=SHOWN_ROWS,
            marked=MARKED_BATCHES,
        )
    )


def render_frame(result: Summary) -> str | None:
    """Wrap the page so that its styles stay out of a notebook. Without the extra, notebooks show the text."""
    if find_spec("jinja2") is None:
        return None
    page = escape(render_page(result))
    return f'<iframe sandbox title="Assessment" style="width:100%;height:720px;border:0" srcdoc="{page}"></iframe>'
