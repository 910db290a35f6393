"""The look of every plot, and its way into a page."""

import base64
import io
import math
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY, RED = "#2563c9", "#e07b00", "#128a63", "#a3abb8", "#c8372d"
COLOURS = (BLUE, ORANGE, GREEN, "#b5479b", "#7a5cd6", RED, "#2aa9c9", "#8a6d3b", "#7c9a1b", "#566070")
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "<", ">", "p")
WIDTH = 9.6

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


def plot(draw: Callable[P, Figure | None]) -> Callable[P, str | None]:
    """The function then gives its figure as a data URI, or None where it had nothing to draw."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> str | None:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = draw(*args, **kwargs)
            if figure is None:
                return None
            content = io.BytesIO()
            figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()

    return render


def panels(count: int = 1, height: float = 3.0, across: int = 4) -> tuple[Figure, list[Axes]]:
    """`height` is of one row, in inches."""
    rows = math.ceil(count / across)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def short(name: object, length: int = 34) -> str:
    """A name that fits beside a plot, with nothing that XML forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def marker(place: int) -> str:
    return MARKERS[place % len(MARKERS)]
