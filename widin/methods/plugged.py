"""A user's own method, in the form that the table's methods have."""

from widin.core.graph import Node, later
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import UNIT
from widin.plugins.fitting import PLUGIN, layers_in
from widin.plugins.loading import Plugin


def plugged(plugin: Plugin) -> Method:
    method, section = plugin.method, f"plugins.{plugin.name}"

    def describe(lab: Lab, _: object) -> Node[Head]:
        trained = lab.step(
            PLUGIN,
            [section],
            plugin=plugin,
            features=lab.features if method.uses_text else lab.embeddings,
            labels=lab.labels,
            domains=lab.domains,
            classes=len(lab.task.classes),
            anchors=lab.anchors() if method.uses_text else None,
            settings=plugin.settings(lab.recipe.plugins),
            seed=lab.recipe.seed,
        )
        first = lab.head() if method.uses_text else Head.of(UNIT)
        return later(lambda start, output: start.then(*layers_in(output)), first, trained)

    tuning = {f"{section}.{name}": values for name, values in method.tuning.items()}
    return Method(
        method.label,
        describe,
        tuning,
        uses_text=method.uses_text,
        check=lambda lab: plugin.settings(lab.recipe.plugins),
    )
