"""The stages that run a frozen tower once: images to embeddings, and prompts to embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Protocol

import torch

from widin.core.hashing import digest_of
from widin.core.pictures import Chained, Pictures
from widin.core.stage import Context, Runner, Stage, Tensors, under
from widin.core.stage_ids import describe
from widin.encoders import EncoderRef, ImageEncoder, embed_pictures, load_image, load_text
from widin.encoders.fp32 import quick_fp32
from widin.model.layers import unit
from widin.recipe.encoders import Precision


class ImageTower(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def precision(self) -> Precision: ...

    def load(self) -> ImageEncoder: ...


@dataclass(frozen=True)
class Tower:
    """A named image encoder, perhaps with fine-tuned weights."""

    ref: EncoderRef
    precision: Precision
    tuned: Tensors | None = field(default=None, compare=False)

    @cached_property
    def fingerprint(self) -> str:
        return digest_of(self.ref.fingerprint, self.precision, describe(self.tuned))

    def load(self) -> ImageEncoder:
        return _frozen(self.ref) if self.tuned is None else _fine_tuned(self, self.fingerprint)


_frozen = lru_cache(maxsize=2)(load_image)


@lru_cache(maxsize=1)
def _fine_tuned(tower: Tower, fingerprint: str) -> ImageEncoder:
    """The fingerprint tells apart towers that compare equal, as those that differ only in weights do."""
    encoder = load_image(tower.ref)
    encoder.load_state_dict(under("tower", tower.tuned or {}))
    return encoder


def _embed(context: Context, pictures: Pictures, tower: ImageTower) -> Tensors:
    """`x` [N, D] has unit length; `x * length` is the tower's own output."""
    embeddings = embed_pictures(
        tower.load().on(context.device),
        pictures,
        context.device,
        tower.precision,
        context.counter(len(pictures)),
        context.may_fork,
    )
    return {"x": unit(embeddings), "length": embeddings.norm(dim=-1, keepdim=True)}


def _embed_texts(context: Context, text: EncoderRef, prompts: Sequence[str]) -> Tensors:
    encoder = load_text(text, context.device)
    with torch.no_grad(), quick_fp32(context.device):
        return {"t": unit(encoder.encode(prompts))}


EMBED = Stage("embed", 1, _embed, heavy=True, per_picture=True)
ANCHORS = Stage("anchors", 1, _embed_texts)


def embed(runner: Runner, tower: ImageTower, *groups: Sequence[Pictures]) -> list[Tensors]:
    """One output for each group of picture sets."""
    sets = [group[0] if len(group) == 1 else Chained(group) for group in groups]
    return runner.run_each(EMBED, [{"pictures": pictures, "tower": tower} for pictures in sets])
