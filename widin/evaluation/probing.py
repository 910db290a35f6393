"""What the embeddings inside a method hold: linear probes for the object and for the domain (Table 3)."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import torch
from torch import Tensor

from widin.core.stage import Context, Runner, Stage, Tensors
from widin.model.head import Head
from widin.model.layers import Layer, unit
from widin.model.scores import percent
from widin.recipe.methods import ProbeSettings
from widin.training.loop import seeded
from widin.training.probe import PROBE


def _represent(context: Context, head: Head, embeddings: Tensors) -> Tensors:
    return {"x": unit(head.on_stored(embeddings, context.device))}


REPRESENT = Stage("represent", 1, _represent, brief=True)


def can_probe(heads: Mapping[str, Head]) -> bool:
    """Whether a method's representations are those that `probe_figures` compares."""
    return {"image", "invariant"} <= heads.keys()


def probe_figures(
    runner: Runner,
    heads: Mapping[str, Head],
    train: tuple[Tensors, Tensor],
    tests: Mapping[str, tuple[Tensors, Tensor]],
    sources: Sequence[str],
    seed: int,
) -> dict[str, float]:
    """`train` and each domain of `tests` are a tower's embeddings with their labels."""
    specific = Head.sum([(1.0, heads["image"]), (-1.0, heads["invariant"])])
    classes = 1 + max(int(labels.max()) for _, labels in (train, *tests.values()))
    figures = {}
    for kind, head in {
        "original": heads["image"],
        "specific": specific,
        "invariant": heads["invariant"],
    }.items():
        known = runner.run(REPRESENT, head=head, embeddings=train[0])["x"]
        unseen = {
            name: runner.run(REPRESENT, head=head, embeddings=features)["x"]
            for name, (features, _) in tests.items()
        }
        objects = _probe(runner, known, train[1], classes)
        accuracy = {name: percent(objects(x).argmax(1) == tests[name][1]) for name, x in unseen.items()}
        if on_sources := [accuracy.pop(domain) for domain in sources if domain in accuracy]:
            figures[f"object, {kind}, source"] = fmean(on_sources)
        if accuracy:
            figures[f"object, {kind}, target"] = fmean(accuracy.values())
            figures[f"domain, {kind}"] = _domain_accuracy(runner, known, unseen, sources, seed)
    return figures


def _domain_accuracy(
    runner: Runner, known: Tensor, unseen: Mapping[str, Tensor], sources: Sequence[str], seed: int
) -> float:
    """Trains on the source's training set and half of each target, cut to equal sizes, and tests on the rest."""

    def shuffled(x: Tensor) -> Tensor:
        return x[torch.randperm(len(x), generator=seeded(seed))]

    halves = [(shuffled(known), torch.cat([unseen.get(domain, known[:0]) for domain in sources]))]
    halves += [(*shuffled(x).tensor_split(2),) for name, x in unseen.items() if name not in sources]  # type: ignore[misc]
    size = min(len(first) for first, _ in halves)
    labels = torch.arange(len(halves)).repeat_interleave(size)
    domains = _probe(runner, torch.cat([first[:size] for first, _ in halves]), labels, len(halves))
    return fmean(percent(domains(rest).argmax(1) == at) for at, (_, rest) in enumerate(halves) if len(rest))


def _probe(runner: Runner, x: Tensor, labels: Tensor, classes: int) -> Layer:
    trained = runner.run(
        PROBE,
        features={"x": x},
        labels=labels,
        classes=classes,
        settings=ProbeSettings(),
        logit_adjustment=0.0,
    )
    return Layer("linear", trained)
