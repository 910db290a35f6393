"""LWS (Kang et al. 2020): each class's weights keep their direction, and learn a length on balanced batches."""

from functools import partial

from widin.methods.base import Method
from widin.methods.crt import rebalanced

METHOD = Method(
    "LWS with frozen embeddings",
    partial(rebalanced, learn="scales"),
    {"lws.lr": (0.01, 0.03, 0.1)},
    uses_text=False,
)
