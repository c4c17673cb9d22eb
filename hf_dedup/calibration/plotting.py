"""Convert precision-recall curves to the SVG coordinates that curves.html draws."""

from typing import NamedTuple

import numpy as np

from hf_dedup.calibration.metrics import Metrics, PrecisionRecallCurve

PLOT_WIDTH, PLOT_HEIGHT = 560, 340  # inside the axes
MAX_POINTS = 400  # in one line
CAPTIONS = {
    "ngram_similarity": "near layer: n-gram Jaccard",
    "skeleton_similarity": "template layer: skeleton similarity",
    "semantic_similarity": "semantic layer: cosine",
}


class Marker(NamedTuple):
    """An operating point. Each axis has the value, then the low and high ends of its interval."""

    x: list[float]
    y: list[float]


class PlotLine(NamedTuple):
    caption: str
    css_class: str
    points: str  # the attribute of an SVG polyline
    average_precision: float
    marker: Marker | None


def build_plot_lines(curves: dict[str, PrecisionRecallCurve], operating_points: dict[str, Metrics]) -> list[PlotLine]:
    """Return one line for each curve, with a marker if `operating_points` has the curve's name."""
    return [
        PlotLine(
            caption=CAPTIONS.get(name, name),
            css_class=name.split()[-1],
            points=_format_points(curve),
            average_precision=curve.average_precision,
            marker=_build_marker(operating_points.get(name)),
        )
        for name, curve in curves.items()
    ]


def _format_points(curve: PrecisionRecallCurve) -> str:
    defined = np.flatnonzero(~np.isnan(curve.precision))
    indices = defined[np.unique(np.linspace(0, len(defined) - 1, min(len(defined), MAX_POINTS)).astype(int))]
    points = zip(curve.recall[indices] * PLOT_WIDTH, (1 - curve.precision[indices]) * PLOT_HEIGHT, strict=True)
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _build_marker(metrics: Metrics | None) -> Marker | None:
    if metrics is None or np.isnan(metrics.precision.value):
        return None
    return Marker(
        x=[round(recall * PLOT_WIDTH, 1) for recall in metrics.recall],
        y=[round((1 - precision) * PLOT_HEIGHT, 1) for precision in metrics.precision],
    )
