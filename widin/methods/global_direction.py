"""The baseline of A.1: each image is also shown moved by its class prompt's shift to each target domain."""

from collections.abc import Sequence

import torch
from torch import Tensor

from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.methods.cosine_probe import TUNING, train_classifier
from widin.model.head import Head
from widin.model.layers import unit
from widin.recipe.prompts import domain_templates
from widin.training.disentangling import classifier_layer


def domain_shifts(lab: Lab) -> Node[Tensor]:
    """t_target - t_source for each target and class: [T, C, D]. Several sources count as their mean."""

    def anchors(domains: Sequence[str]) -> Node[Tensor]:
        each = (
            lab.anchors(domain_templates(lab.recipe.prompts, domain), ["prompts.domains"])
            for domain in domains
        )
        return later(lambda *by_domain: torch.stack(by_domain), *each, reads=["prompts.domains"])

    return later(
        lambda targets, sources: targets - sources.mean(0),
        anchors(lab.task.targets),
        anchors(lab.task.sources),
    )


def labels_with_shifts(lab: Lab) -> Node[Tensor]:
    return later(lambda labels: labels.repeat(1 + len(lab.task.targets)), lab.labels)


def _shift(context: Context, features: Tensors, labels: Tensor, shifts: Tensor) -> Tensors:
    return {"x": torch.cat([features["x"], *unit(features["x"] + shifts[:, labels])])}


SHIFT = Stage("shift", 1, _shift, brief=True)


def _describe(lab: Lab, _: None) -> Node[Head]:
    features = lab.step(SHIFT, features=lab.features, labels=lab.labels, shifts=domain_shifts(lab))
    return lab.head(
        later(classifier_layer, train_classifier(lab, features, labels_with_shifts(lab)), lab.recipe.head)
    )


METHOD = Method("global direction", _describe, TUNING, told_target=True)
