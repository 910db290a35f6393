"""WIDIn's disentangler and classifier under cross-entropy alone (D.2)."""

from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.methods.cosine_probe import OF_THE_DISENTANGLER, classifier_step, train_classifier
from widin.model.head import Head
from widin.training.heads import classifier_layer, disentangler_layer


def _fit(lab: Lab, _: None) -> Head:
    trained = train_classifier(lab, lab.features, lab.labels, "disentangler")
    return lab.head(disentangler_layer(trained), classifier_layer(trained, lab.recipe.head))


METHOD = Method(
    "MLP classifier",
    fit=_fit,
    steps=lambda recipe, _: [classifier_step(recipe, *(f"head.{name}" for name in OF_THE_DISENTANGLER))],
    tuning={
        "head.lr": (1e-4, 3e-5),
        "head.disentangler_decay": (20.0, 0.01),
        "head.standardise": (True, False),
    },
)
