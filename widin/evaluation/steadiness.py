"""How little a classifier's scores move when an image is restyled. It needs no labels, and does not saturate."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from widin.core.stage import Context, Stage, Tensors
from widin.model.head import Head
from widin.model.layers import unit


def agreement(plain: Tensor, restyled: Tensor) -> Tensor:
    """The mean correlation between an image's logits [N, C] in its two looks.

    Each class's mean logit on the plain images is taken off both, so that a classifier cannot look steady
    by favouring the same classes whatever it sees.
    """
    usual = plain.mean(0)
    first, second = (look - look.mean(1, keepdim=True) for look in (plain - usual, restyled - usual))
    if plain.shape[1] == 2:  # Two logits correlate by 1 or -1, so all the images count as one.
        first, second = first.reshape(1, -1), second.reshape(1, -1)
    return (unit(first) * unit(second)).sum(1).mean()


def _steadiness(
    context: Context,
    head: Head,
    plain: Tensors,
    restyled: Sequence[Tensors],
    others: Sequence[Mapping[str, Any]] = (),
) -> Tensors:
    """Gives one `agreement` for each restyled set. `others` holds the same three inputs for each further member."""

    def logits_of(head: Head, plain: Tensors, restyled: Sequence[Tensors]) -> Tensor:
        return torch.stack([head.on_stored(look, context.device) for look in (plain, *restyled)])

    first, *rest = sum((logits_of(**other) for other in others), logits_of(head, plain, restyled))
    return {"agreement": torch.stack([agreement(first, look) for look in rest])}


STEADINESS = Stage("steadiness", 2, _steadiness, brief=True)
