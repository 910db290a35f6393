"""The training curves of a model, each with the heads that it belongs to."""

from dataclasses import replace

from orchestrator.stages.pipeline import Pipeline
from orchestrator.storage.records import Curves
from orchestrator.storage.results import SavedHead, Training
from widin.core.graph import Computation
from widin.methods import method_of
from widin.methods.ensemble import Ensemble
from widin.recipe.ensemble import Component


def trainings_of(ensemble: Ensemble, pipeline: Pipeline, only_trial: int) -> list[Training]:
    """Of a fitted model, so nothing trains. `only_trial` is that of the heads which name none."""
    trainings: list[Training] = []
    for at in (at for member in ensemble.by_member(pipeline) for at in member):
        component, own = ensemble.components[at], replace(pipeline, last_curves={})
        compute = Computation(own)
        compute(ensemble.labs[at].tower)
        compute(ensemble.heads[at])
        head = saved_head(component, only_trial)
        for stage, curves in own.last_curves.items():
            if curves:
                _add(trainings, stage, component.recipe.encoders.image, curves, head)
    return trainings


def saved_head(component: Component, only_trial: int, blended: bool = False) -> SavedHead:
    trial = only_trial if component.trial is None else component.trial
    return SavedHead(trial=trial, kind=method_of(component.recipe).noun, blended=blended)


def _add(trainings: list[Training], stage: str, encoder: str, curves: Curves, head: SavedHead) -> None:
    """Heads may share a run, as they do an alignment."""
    for known in trainings:
        if (known.stage, known.encoder, known.curves) == (stage, encoder, curves):
            known.heads += [head] * (head not in known.heads)
            return
    trainings.append(Training(stage=stage, encoder=encoder, heads=[head], curves=curves))
