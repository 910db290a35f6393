"""Linear discriminant analysis: the nearest class mean wins, by cosine once the covariance within classes is undone."""

from widin.core.graph import Node
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.methods.ridge import solved
from widin.model.head import Head
from widin.recipe.methods import LdaSettings
from widin.training.closed_form import LDA


def _describe(lab: Lab, settings: LdaSettings) -> Node[Head]:
    return solved(lab, LDA, shrinkage=settings.shrinkage)


METHOD = Method("LDA", _describe, tuning={"lda.shrinkage": (0.9, 0.7, 0.5, 0.3, 0.1)}, uses_text=False)
