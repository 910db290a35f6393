"""Gives a model the embeddings inside its method, so that they are saved with it."""

from dataclasses import replace

from widin.core.graph import Computation
from widin.core.stage import Runner
from widin.methods.ensemble import Ensemble, inner_heads
from widin.model.scoring import Model, Vectors


def with_vectors(ensemble: Ensemble, runner: Runner) -> Model:
    """The fitted model, with those of the first head that has any."""
    compute = Computation(runner)
    model = compute(ensemble.model)
    for member, positions in enumerate(ensemble.by_member(runner)):
        for lab in (ensemble.labs[at] for at in positions):
            if heads := inner_heads(lab):
                return replace(
                    model, vectors=Vectors(member, {name: compute(head) for name, head in heads.items()})
                )
    return model
