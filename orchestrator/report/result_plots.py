"""Plots of what came out: the methods, object sizes and the embeddings."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from orchestrator.report.canvas import BLUE, GREY, colour, is_narrow, marker, panels, plot, short
from orchestrator.report.exhibits import EmbeddingPlot
from orchestrator.report.tables import row_label
from orchestrator.report.verdicts import ranking_scores, score_interval, scored_on
from orchestrator.storage.results import MethodResult, Results

_KINDS = {"image": "Image", "worded": "Worded image", "invariant": "Domain-invariant"}


@plot
def ranking(results: Results) -> Figure | None:
    methods, scores = results.methods, ranking_scores(results).items()
    rows = [(row_label(methods[key]) + " (baseline)" * methods[key].baseline, mean) for key, mean in scores]
    if len(rows) < 2:
        return None
    figure, (axes,) = panels(height=0.8 + (0.5 if is_narrow() else 0.32) * len(rows))
    ordered = sorted(rows, key=lambda row: row[1])
    for place, (_, mean) in enumerate(ordered):
        low, high = score_interval(results, mean) or (mean, mean)
        axes.plot([low, high], [place, place], color=GREY)
        axes.plot([mean], [place], "o", color=BLUE if mean == ordered[-1][1] else "#566070")
        axes.annotate(f"{mean:.1f}", (high, place), (8, 0), textcoords="offset points", va="center")
    labels = [textwrap.fill(short(label, 56), 20 if is_narrow() else 56) for label, _ in ordered]
    axes.set_yticks(range(len(rows)), labels)
    axes.margins(x=0.12)
    measure = short(f"{results.ranked_by} (%) on {scored_on(results)}", 90)
    axes.set(ylim=(-0.6, len(rows) - 0.4), xlabel=textwrap.fill(measure, 32 if is_narrow() else 90))
    return figure


@plot
def object_size(methods: Mapping[str, MethodResult]) -> Figure | None:
    rows = [row for row in methods.values() if row.by_object_size]
    if not rows:
        return None
    figure, (axes,) = panels(height=3.4)
    lines = []
    for place, row in enumerate(rows):
        sizes, _, accuracies = zip(*row.by_object_size, strict=True)
        lines += axes.plot(sizes, accuracies, color=colour(place), marker=marker(place), markersize=4.5)
    images = {size: count for row in rows for size, count, _ in row.by_object_size}
    if len(images) <= (6 if is_narrow() else 12):
        axes.set_xticks(list(images), [f"{size:g}\n({count:,})" for size, count in images.items()])
    axes.set(xlabel="largest object's share of the image (test images)", ylabel="accuracy (%)")
    figure.legend(
        lines,
        [short(row_label(row), 48) for row in rows],
        loc="outside lower center" if is_narrow() else "outside right upper",
    )
    return figure


@plot
def embeddings(embedding: EmbeddingPlot | None) -> Figure | None:
    if embedding is None or not embedding.kinds or not embedding.labels:
        return None
    figure, grid = panels(len(embedding.kinds), height=4.0)
    domains = list(dict.fromkeys(embedding.domains))
    shades = np.array([colour(label) for label in embedding.labels])
    for (kind, projection), axes in zip(embedding.kinds.items(), grid, strict=True):
        points = np.array(projection.points)
        for place, domain in enumerate(domains):
            here = np.array([name == domain for name in embedding.domains])
            axes.scatter(
                points[here, 0],
                points[here, 1],
                c=shades[here],
                marker=marker(place),
                s=18,
                alpha=0.65,
                linewidths=0,
            )
        for label, (x, y) in enumerate(projection.anchors):
            axes.scatter([x], [y], color=colour(label), marker="*", s=200, edgecolors="black", linewidths=0.7)
        axes.set(title=_KINDS.get(kind, short(kind)), xticks=[], yticks=[])
        axes.spines[:].set_visible(True)

    key = [(name, "o", colour(label)) for label, name in enumerate(embedding.classes[:20])]
    key += [(name, marker(place), GREY) for place, name in enumerate(domains[:10])]
    if any(projection.anchors for projection in embedding.kinds.values()):
        key.append(("class prompt", "*", "black"))
    handles = [Line2D([], [], linestyle="", marker=shape, color=shade) for _, shape, shade in key]
    figure.legend(
        handles,
        [short(name, 22) for name, _, _ in key],
        loc="outside lower center",
        ncols=2 if is_narrow() else 5,
    )
    return figure
