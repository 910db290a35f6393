"""Gathers the report's pictures while the data and the cluster are at hand."""

from dataclasses import replace

import pyarrow as pa
import torch

from orchestrator.compare.rows import Repeat
from orchestrator.report import exhibits
from orchestrator.runtime.session import Session
from widin.core.graph import Computation
from widin.cropping import CroppingConfig
from widin.evaluation.probing import REPRESENT
from widin.model.scores import Scores
from widin.model.scoring import EvalSet, score
from widin.model.towers import embed
from widin.restyle import Restyled

PLOTTED_CLASSES, PLOTTED_IMAGES, STRIP_IMAGES, GALLERY = 4, 10, 4, 8


def gather_exhibits(session: Session, winner: Repeat, predictions: pa.Table) -> exhibits.Exhibits:
    return exhibits.Exhibits(
        worst=exhibits.worst_classes(session.plan.index, predictions) if session.task.kind.exclusive else [],
        embedding=_embedding_plot(session, winner),
        views=_views(session),
        crops=_gallery(session, winner),
    )


def _embedding_plot(session: Session, winner: Repeat) -> exhibits.EmbeddingPlot | None:
    runner, tests = session.pipeline(callers=2), session.plan.index.test_sets()
    heads = winner.ensemble.representations(runner)
    if not heads or not tests:
        return None
    embedded = embed(
        runner, Computation(runner)(winner.ensemble.shown.tower), *([images] for images in tests.values())
    )
    labels = [torch.tensor(images.labels) for images in tests.values()]
    shown = labels[-1].unique()[:PLOTTED_CLASSES]
    rows = [torch.cat([(some == label).nonzero()[:PLOTTED_IMAGES, 0] for label in shown]) for some in labels]
    sample = {
        name: torch.cat([features[name][chosen] for features, chosen in zip(embedded, rows, strict=True)])
        for name in embedded[0]
    }
    vectors = runner.run_each(REPRESENT, [{"head": head, "embeddings": sample} for head in heads.values()])
    return exhibits.embedding_plot(
        {kind: output["x"].numpy() for kind, output in zip(heads, vectors, strict=True)},
        torch.cat([some[chosen] for some, chosen in zip(labels, rows, strict=True)]).numpy(),
        [domain for domain, chosen in zip(tests, rows, strict=True) for _ in chosen],
        Computation(runner)(winner.ensemble.shown.anchors()).numpy(),
        session.task.classes,
    )


def _views(session: Session) -> list[exhibits.ViewStrip]:
    plan, train = session.plan, session.task.train
    roles = {
        family: "training"
        for recipe in plan.recipes
        if recipe.restyle.train_views
        for family in recipe.restyle.train_families
    }
    if plan.selection.steady:
        roles |= dict.fromkeys(plan.spec.restyle.select_families, "selection")
    sample = train.take(range(min(STRIP_IMAGES, len(train))))

    def thumbnails(family: str) -> list[str]:
        view = Restyled(sample, [family] * len(sample), seed=0)
        return [exhibits.thumbnail(view, at, 128) for at in range(len(view))]

    return [
        exhibits.ViewStrip(family=name, role=role, images=thumbnails(name)) for name, role in roles.items()
    ]


def _gallery(session: Session, winner: Repeat) -> list[exhibits.CropExample]:
    """Images that cropping put right, then those that it put wrong, then others."""
    tests, classes = session.plan.index.test_sets(), session.task.names
    if not winner.model.cropping.active or not tests:
        return []
    domain, images = next(iter(tests.items()))
    eval_set, after = EvalSet.of(images), winner.scores[domain]
    (before,) = score(
        session.pipeline(), replace(winner.model, cropping=CroppingConfig(), detector=None), [eval_set]
    )
    assert after.crops is not None
    gain = after.correct(eval_set.truth).int() - before.correct(eval_set.truth).int()
    chosen = torch.cat([(gain == kind).nonzero()[:most, 0] for kind, most in ((1, 4), (-1, 4), (0, GALLERY))])

    def ranking(scores: Scores, row: int) -> list[tuple[str, float]]:
        pairs = zip(scores.classes[row].tolist(), scores.logits[row].tolist(), strict=True)
        return [(classes[label], logit) for label, logit in pairs]

    return [
        exhibits.crop_example(
            images[row],
            classes[int(eval_set.truth[row])],
            after.crops.primary[row].tolist() if after.crops.found[row] else None,
            after.crops.boxes[row, 0].tolist(),
            ranking(before, row),
            ranking(after, row),
        )
        for row in chosen[:GALLERY].tolist()
    ]
