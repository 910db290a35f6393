"""WIDIn's disentangler and classifier under cross-entropy alone (D.2)."""

from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.methods.cosine_probe import TUNING, classifier_step, train_classifier
from widin.model.head import Head
from widin.training.heads import classifier_layer, disentangler_layer


def _fit(lab: Lab, _: None) -> Head:
    trained = train_classifier(lab, lab.features, lab.labels, "disentangler")
    return lab.head(disentangler_layer(trained), classifier_layer(trained, lab.recipe.head))


METHOD = Method(
    "MLP classifier",
    fit=_fit,
    steps=lambda recipe, _: [classifier_step(recipe, "head.hidden")],
    tuning=TUNING,
)
