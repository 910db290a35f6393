"""The tables of encoder families, and the entry points that look a name up in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from widin.core.errors import InputError, at_key, suggest
from widin.encoders import hf_image, hf_names, hf_text, open_clip_names, open_clip_towers, timm_image
from widin.encoders.image import ImageEncoder, seeded_weights
from widin.encoders.refs import EncoderRef, Towers
from widin.encoders.text import TextEncoder, TextTower, Tokenize
from widin.recipe.encoders import EncodersConfig


@dataclass(frozen=True)
class Family:
    resolve_image: Callable[[str, EncodersConfig], EncoderRef]
    load_image: Callable[[EncoderRef], ImageEncoder]
    rebuild_image: Callable[[dict[str, Any], Path, bool], ImageEncoder]
    """A saved tower without its weights, from its architecture, its folder and whether its code may run."""
    load_classifier: Callable[[EncoderRef], tuple[Tensor, Tensor] | None] = lambda ref: None
    has_patches: Callable[[EncoderRef], bool] = lambda ref: False


@dataclass(frozen=True)
class TextFamily:
    resolve: Callable[[str, EncodersConfig], EncoderRef]
    load: Callable[[EncoderRef, torch.device], TextTower]
    load_tokenizer: Callable[[EncoderRef], Tokenize]


FAMILIES = {
    "hf": Family(
        hf_names.resolve_image,
        hf_image.load,
        hf_image.rebuild,
        hf_image.load_classifier,
        hf_image.has_patches,
    ),
    "open_clip": Family(
        open_clip_names.resolve_image,
        open_clip_towers.load_image,
        lambda architecture, *_: open_clip_towers.OpenClipImageEncoder(architecture),
        has_patches=open_clip_towers.has_patches,
    ),
    "timm": Family(
        timm_image.resolve,
        timm_image.load,
        lambda architecture, *_: timm_image.TimmImageEncoder(architecture),
        timm_image.load_classifier,
    ),
}
TEXT_FAMILIES = {
    "hf": TextFamily(hf_names.resolve_text, hf_text.load, hf_text.load_tokenizer),
    "open_clip": TextFamily(
        open_clip_names.resolve_text, open_clip_towers.load_text, open_clip_towers.load_tokenizer
    ),
}


def resolve(config: EncodersConfig) -> Towers:
    """Download what is missing, and pin and fingerprint both towers. Builds no model."""
    if config.image_weights and not config.pretrained:
        raise InputError("An untrained tower takes no image_weights: remove one.", "encoders.pretrained")
    with at_key("encoders.image"):
        family, model = _split(config.image)
        image = FAMILIES[family].resolve_image(model, config)
    own_text = image.has_text and config.text in (None, config.image)
    text_name = config.image if own_text else config.text
    if text_name is None:
        return Towers(image, None, joint=False)
    with at_key("encoders.text" if config.text else "encoders.image"):
        family, model = _split(text_name)
        if family not in TEXT_FAMILIES:
            raise InputError(f"{text_name} has no text tower. Try hf:sentence-transformers/all-MiniLM-L6-v2.")
        # A checkpoint of a joint model holds both of its towers, and no other model's.
        text_config = config if own_text else config.model_copy(update={"image_weights": None})
        text = TEXT_FAMILIES[family].resolve(model, text_config)
    return Towers(image, text, joint=own_text and config.pretrained)


def load_image(ref: EncoderRef) -> ImageEncoder:
    """A fresh tower, in eval mode and fp32, on the CPU."""
    with at_key("encoders.image"), seeded_weights():
        ref.verify()
        return FAMILIES[ref.family].load_image(ref).ready(ref.architecture.get("squash_over"))


def has_patches(ref: EncoderRef) -> bool:
    """Whether the tower can give each patch's features in its text tower's space."""
    return FAMILIES[ref.family].has_patches(ref)


def load_classifier(ref: EncoderRef) -> tuple[Tensor, Tensor]:
    """A supervised checkpoint's own last layer over the tower's output: weight [C, D] and bias [C]."""
    with at_key("encoders.image"), seeded_weights():
        if (layer := FAMILIES[ref.family].load_classifier(ref)) is None:
            raise InputError(
                f"{ref.name} has no trained linear classifier. "
                "Use a supervised checkpoint such as timm:resnet50.a1_in1k."
            )
    weight, bias = layer
    return weight.detach().float().clone(), bias.detach().float().clone()


def load_tokenizer(ref: EncoderRef) -> Tokenize:
    """The ids that the text tower would read, without loading its weights."""
    with at_key("encoders.text"):
        return TEXT_FAMILIES[ref.family].load_tokenizer(ref)


def load_text(ref: EncoderRef, device: torch.device | str = "cpu") -> TextEncoder:
    """A frozen tower, shared within the process."""
    return _load_text(ref, torch.device(device))


@lru_cache(maxsize=2)
def _load_text(ref: EncoderRef, device: torch.device) -> TextEncoder:
    # The first caller's modes must not leak into a tower that later callers differentiate through.
    with at_key("encoders.text"), seeded_weights(), torch.inference_mode(False), torch.no_grad():
        ref.verify()
        tower = TEXT_FAMILIES[ref.family].load(ref, device)
        return TextEncoder(tower, stock=ref.architecture["wording"] == "stock")


def _split(name: str) -> tuple[str, str]:
    family, colon, model = name.partition(":")
    if not colon:
        raise InputError(f"'{name}' names no family. Write hf:{name}, timm:{name} or open_clip:{name}.")
    if family not in FAMILIES:
        raise InputError(f"Unknown encoder family '{family}'. {suggest(family, FAMILIES)}")
    if not model.strip():
        raise InputError(f"'{name}' names no model. An example is hf:facebook/dinov2-small.")
    return family, model.strip()
