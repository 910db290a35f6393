"""The look of every plot, and its way into a page."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE, ORANGE, GREEN, GREY, RED = "#2563c9", "#e07b00", "#128a63", "#a3abb8", "#c8372d"
COLOURS = (BLUE, ORANGE, GREEN, "#b5479b", "#7a5cd6", RED, "#2aa9c9", "#8a6d3b", "#7c9a1b", "#566070")
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "<", ">", "p")
WIDE, NARROW, TILE = 9.6, 3.7, 2.5
"""In inches. The narrow drawing is for phones."""

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, so any script works
    "svg.hashsalt": "report",  # the same report gives the same bytes
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.formatter.useoffset": False,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#eceef2",
    "xtick.color": "#566070",
    "ytick.color": "#566070",
    "legend.frameon": False,
}
P = ParamSpec("P")


class Plot(NamedTuple):
    """Data URIs."""

    wide: str
    narrow: str


def plot(draw: Callable[P, Figure | None]) -> Callable[P, Plot | None]:
    """The function then gives its figure at both widths, or None where it had nothing to draw."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> Plot | None:
        drawings = []
        for width in (WIDE, NARROW):
            with _styled(width):
                if (figure := draw(*args, **kwargs)) is None:
                    return None
                drawings.append(_as_uri(figure))
        return Plot(*drawings)

    return render


def tiles(draw: Callable[P, Iterator[Figure]]) -> Callable[P, list[str]]:
    """For small plots, which the page arranges by itself at any width. The function then gives data URIs."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> list[str]:
        with _styled(TILE):
            return [*map(_as_uri, draw(*args, **kwargs))]

    return render


def tile(title: str, xlabel: str = "") -> tuple[Figure, Axes]:
    """Its margins are fixed, which draws several times faster than fitting them."""
    figure = Figure(figsize=(TILE, 2.3))
    axes = figure.add_axes((0.26, 0.26, 0.66, 0.62), title=short(title, 26), xlabel=xlabel)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_formatter("{x:g}")
    return figure, axes


@contextmanager
def _styled(width: float) -> Iterator[None]:
    with matplotlib.rc_context(_STYLE | {"figure.figsize": (width, 1)}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _as_uri(figure: Figure) -> str:
    for axes in figure.axes:
        _stop_at_100(axes)
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def _stop_at_100(axes: Axes) -> None:
    """The margin around percentages must not suggest that there is more to gain."""
    if axes.dataLim.x1 <= 100 < axes.get_xlim()[1]:
        axes.set_xlim(right=100)
    if axes.dataLim.y1 <= 100 < axes.get_ylim()[1]:
        axes.set_ylim(top=100)
    for mark in (*axes.collections, *axes.lines):
        mark.set(clip_on=False, in_layout=False)


def is_narrow() -> bool:
    return bool(matplotlib.rcParams["figure.figsize"][0] == NARROW)


def panels(count: int = 1, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """`height` is of one row, in inches."""
    rows = count if is_narrow() else math.ceil(count / 3)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(NARROW if is_narrow() else WIDE, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def short(name: object, length: int = 34) -> str:
    """A name that fits beside a plot, with nothing that XML forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def marker(place: int) -> str:
    return MARKERS[place % len(MARKERS)]
