"""Zero-shot with the domains named in the prompts, which are averaged: the paper's Zero-Shot*."""

from widin.core.graph import Node
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.recipe.prompts import domain_templates


def _describe(lab: Lab, _: None) -> Node[Head]:
    domains = (*lab.task.sources, *lab.task.targets)
    templates = [template for domain in domains for template in domain_templates(lab.recipe.prompts, domain)]
    return lab.zero_shot(lab.anchors(templates, ["prompts.domains"]))


METHOD = Method(
    "zero-shot with domain names",
    _describe,
    aligned_label="aligned with domain names",
    training_images="none",
    told_target=True,
)
