"""Linear discriminant analysis: the nearest class mean wins, by cosine once the covariance within classes is undone."""

from functools import partial

from widin.methods.base import Method
from widin.methods.ridge import solved
from widin.training.closed_form import LDA

METHOD = Method(
    "LDA",
    partial(solved, LDA),
    tuning={"lda.shrinkage": (0.9, 0.7, 0.5, 0.3, 0.1)},
    uses_text=False,
)
