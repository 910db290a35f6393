"""The stage that runs a plug-in's `fit`, and turns its network into layers that need none of its code."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from widin.core.stage import Context, Stage, Tensors, prefixed, under
from widin.model.head import through
from widin.model.layers import Layer
from widin.plugins.declarations import Method, Normalize, Residual, TrainingData
from widin.plugins.loading import Plugin, PluginError

KINDS = ("linear", "unit", "residual", "relu", "gelu")
"""Stored outputs hold positions in this, so add only at its end."""
_PLAIN = {Normalize: "unit", nn.ReLU: "relu", nn.GELU: "gelu"}
ALLOWED = "nn.Sequential, nn.Linear, nn.ReLU, nn.GELU, nn.Dropout, nn.Identity, Normalize and Residual"
ROWS_TRIED = 8


def fitted_layers(method: Method, data: TrainingData, settings: Mapping[str, Any]) -> list[Layer]:
    """PyTorch's global generator is seeded for it, so that a plain `nn.Linear` starts alike every time."""
    sample = data.x[:ROWS_TRIED].clone()
    with torch.random.fork_rng(devices=[sample.device] if sample.is_cuda else []), torch.enable_grad():
        torch.manual_seed(data.seed)
        network = method.fit(data, method.settings(**settings))
    if not isinstance(network, nn.Module):
        raise PluginError(f"fit must return a torch.nn.Module, and returned {type(network).__name__}.")
    with torch.no_grad():
        layers = list(_layers(network.to(sample.device).eval()))
        logits = network(sample)
        if not layers or layers[-1].kind != "linear" or logits.shape != (len(sample), data.classes):
            raise PluginError(
                f"its network must end with an nn.Linear of {data.classes} outputs, one a class."
            )
        if not torch.allclose(through(layers, sample), logits, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise PluginError("its network does more than its layers do with their default options.")
    return layers


def _layers(module: nn.Module) -> Iterator[Layer]:
    def weights(linear: nn.Module, prefix: str = "") -> dict[str, Tensor]:
        return {prefix + name: weight.detach().clone() for name, weight in linear.named_parameters()}

    if type(module) is nn.Sequential:
        for part in module:
            yield from _layers(part)
    elif type(module) is nn.Linear:
        yield Layer("linear", weights(module))
    elif type(module) is Residual:
        yield Layer("residual", weights(module.hidden, "hidden_") | weights(module.output))
    elif type(module) in _PLAIN:
        yield Layer(_PLAIN[type(module)])
    elif type(module) not in (nn.Dropout, nn.Identity):
        raise PluginError(
            f"its network holds a {type(module).__name__}. A saved model runs none of your code, so return one "
            f"that is made of {ALLOWED}."
        )


def _fit(
    context: Context,
    plugin: Plugin,
    features: Tensors,
    labels: Tensor,
    domains: Tensor,
    classes: int,
    anchors: Tensor | None,
    settings: Mapping[str, Any],
    seed: int,
) -> Tensors:
    def own(tensor: Tensor) -> Tensor:
        """Other stages in this process share the original."""
        return tensor.to(context.device, copy=True)

    texts = None if anchors is None else own(anchors)
    data = TrainingData(own(features["x"]), own(labels), own(domains), classes, texts, seed)
    method = plugin.value()
    with plugin.blamed():
        layers = fitted_layers(method, data, settings)
    output = {"kinds": torch.tensor([KINDS.index(layer.kind) for layer in layers])}
    for depth, layer in enumerate(layers):
        output |= prefixed(str(depth), layer.tensors)
    return output


def layers_in(output: Tensors) -> list[Layer]:
    return [Layer(KINDS[kind], under(str(at), output)) for at, kind in enumerate(output["kinds"].tolist())]


PLUGIN = Stage("plugin", 1, _fit)
