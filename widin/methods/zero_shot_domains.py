"""Zero-shot with the domains named in the prompts, which are averaged: the paper's Zero-Shot*."""

from widin.encoders.prompts import domain_templates
from widin.fitting.lab import Lab
from widin.methods.base import Method, Step
from widin.model.head import Head


def _fit(lab: Lab, _: None) -> Head:
    domains = (*lab.task.sources, *lab.task.targets)
    templates = [template for domain in domains for template in domain_templates(lab.recipe.prompts, domain)]
    return lab.zero_shot(lab.anchors(templates))


METHOD = Method(
    "zero-shot with domain names",
    aligned_label="aligned with domain names",
    fit=_fit,
    steps=lambda recipe, _: [Step("anchors", ("prompts.domains",))],
    training_images="none",
    told_target=True,
)
