"""Users' own terms in WIDIn's losses."""

from collections.abc import Callable, Mapping

from torch import Tensor

from widin.core.stage import Context
from widin.plugins.declarations import Batch
from widin.plugins.loading import Plugin, PluginError

Terms = Mapping[str, tuple[Plugin, float]]
"""Each term's function and weight, by name."""


def term_losses(context: Context, terms: Terms) -> Callable[[Batch], dict[str, Tensor]]:
    """Gives a function from a batch to each term's loss for each row, unweighted."""
    functions = {name: plugin.value() for name, (plugin, _) in terms.items()}

    def per_row(name: str, batch: Batch) -> Tensor:
        with terms[name][0].blamed():
            loss = functions[name](batch)
            if not isinstance(loss, Tensor) or loss.shape not in ((), (len(batch.x),)):
                raise PluginError("a loss term must return a tensor of one number, or of one for each image.")
            if not loss.requires_grad:
                raise PluginError("its loss depends on nothing that this stage trains.")
            if not loss.ndim and context.world_size > 1:
                raise PluginError("with several workers, a loss term must return one number for each image.")
        return loss.expand(len(batch.x))

    return lambda batch: {name: per_row(name, batch) for name in terms}
