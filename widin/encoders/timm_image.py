"""timm's image towers: from the hub or a folder, from a local checkpoint, or untrained."""

from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from widin.core.errors import InputError, suggest
from widin.encoders.files import (
    Files,
    find,
    find_weights,
    load_strictly,
    local_checkpoint,
    read_weights,
    under,
)
from widin.encoders.image import ImageEncoder
from widin.encoders.refs import EncoderRef
from widin.recipe.encoders import EncodersConfig

_PREPROCESSING = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
# MoCo v3 evaluates with ImageNet's statistics, where timm's ViTs default to 0.5.
_MOCO_PREPROCESSING = {
    "interpolation": "bilinear",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "crop_pct": 0.875,
    "crop_mode": "center",
}


class TimmImageEncoder(ImageEncoder):
    family = "timm"

    def __init__(self, architecture: dict[str, Any], state: dict[str, Tensor] | None = None) -> None:
        from timm import create_model
        from timm.data.transforms_factory import create_transform

        super().__init__()
        self.architecture = architecture
        model: Any = create_model(architecture["architecture"], pretrained=False, **architecture["arguments"])
        model.reset_classifier(0)
        if state is not None:
            head = tuple(f"{name}." for name in architecture["classifier"])
            body = {key: value for key, value in state.items() if not key.startswith(head)}
            load_strictly(model, body, f"timm's {architecture['architecture']}")
        preprocessing = dict(architecture["preprocessing"])
        if side := architecture["image_size"]:
            preprocessing["input_size"] = [3, side, side]
            if hasattr(model, "set_input_size"):
                model.set_input_size(img_size=(side, side))
        self.model = model
        self._transform = create_transform(**preprocessing)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.model(pixels)
        return features

    def library_preprocess(self, picture: Image) -> Tensor:
        pixels: Tensor = self._transform(picture)
        return pixels

    def read_at_first_token(self) -> list[nn.Module]:
        from timm.models.vision_transformer import Block, VisionTransformer

        if type(self.model) is not VisionTransformer or self.model.global_pool != "token":
            return []
        last = self.model.blocks[-1]
        return [last.get_submodule("attn.proj"), last.mlp] if type(last) is Block else []


def resolve(name: str, config: EncodersConfig) -> EncoderRef:
    own_weights = config.pretrained and not config.image_weights
    home, model = _describe(name, own_weights)
    if config.pretrained and not config.as_named and "_clip_" in name:
        _refuse_plain_gelu(name, config)
    card, arguments = model["pretrained_cfg"], dict(model.get("model_args") or {})
    if model.get("global_pool"):
        arguments["global_pool"] = model["global_pool"]
    if "." in (registered := model["architecture"]) or ":" in registered:
        raise InputError(f"The config.json of {name} must name a plain architecture, not '{registered}'.")
    if card.get("fixed_input_size"):
        arguments.setdefault("img_size", list(card["input_size"][1:]))
    preprocessing = {key: card[key] for key in _PREPROCESSING if key in card}
    weights = []
    if config.image_weights:
        weights = [local_checkpoint(config.image_weights, config.allow_pickle)]
        if under("base_encoder.", read_weights(config.image_weights)):
            preprocessing |= _MOCO_PREPROCESSING
            if registered.startswith("vit_small"):
                arguments["num_heads"] = 12  # timm's has 6. The weights would fit, and mean something else.
    elif own_weights:
        assert home is not None
        weights = [find_weights(home, ["model.safetensors"], ["pytorch_model.bin"], config.allow_pickle)]
    classifier = card.get("classifier") or []
    return EncoderRef.of(
        f"timm:{name}",
        *weights,
        architecture=registered,
        arguments=arguments,
        classifier=[classifier] if isinstance(classifier, str) else list(classifier),
        preprocessing=preprocessing,
        image_size=config.image_size,
        **config.squashing(preprocessing.get("crop_mode") not in ("squash", "border")),
    )


def _refuse_plain_gelu(name: str, config: EncodersConfig) -> None:
    """timm lists OpenAI's weights under a plain architecture too, which gives other embeddings."""
    from timm.models import is_model, list_models

    twin, _, tag = name.replace("_clip_", "_clip_quickgelu_").partition(".")
    is_doubtful = bool(config.image_weights and not tag and is_model(twin))
    if is_doubtful or (tag and list_models(f"{twin}.{tag}", include_tags=True)):
        raise InputError(
            f"timm:{name} has plain GELU, and weights {'that descend from OpenAI' if is_doubtful else f'of {tag}'} "
            f"need QuickGELU. Write timm:{twin}.{tag or 'openai'} or, for plain GELU, set encoders.as_named: true."
        )


def load(ref: EncoderRef) -> ImageEncoder:
    return TimmImageEncoder(ref.architecture, _state(ref) if ref.files else None)


def load_classifier(ref: EncoderRef) -> tuple[Tensor, Tensor] | None:
    if not ref.files or len(ref.architecture["classifier"]) != 1:
        return None
    layer = under(f"{ref.architecture['classifier'][0]}.", _state(ref))
    if "weight" not in layer:
        return None
    return layer["weight"].flatten(1), layer.get("bias", torch.zeros(len(layer["weight"])))


def _state(ref: EncoderRef) -> dict[str, Tensor]:
    """The backbone's weights, out of a MoCo v3, DINO, MAE or Lightning training checkpoint if that is what it is."""
    state = read_weights(ref.files[0].path())
    state = under("base_encoder.", state) or under("backbone.", state) or under("model.", state) or state
    return {key: value for key, value in state.items() if not key.startswith(("decoder_", "mask_token"))}


def _describe(name: str, own_weights: bool) -> tuple[Files | None, dict[str, Any]]:
    """Where the model lies, if its files are needed, and its config.json or the registry's equal."""
    location = name.removeprefix("hf-hub:")
    if "/" not in location and not Path(location).is_dir():
        architecture, card = _registered(name)
        if not own_weights:
            return None, {"architecture": architecture, "pretrained_cfg": card.to_dict()}
        if not card.hf_hub_id or card.hf_hub_filename:
            raise InputError(
                f"timm has no weights of its own format on the hub for {name}. Choose another, give "
                "encoders.image_weights, or set encoders.pretrained: false."
            )
        location = card.hf_hub_id
    home = find(location, ["config.json"])
    model = home.json("config.json") if home.names else {}
    if "architecture" not in model or "pretrained_cfg" not in model:
        raise home.incomplete(
            f"{location} has no timm config.json. For a transformers model, write hf:{location}."
        )
    return home, model


def _registered(name: str) -> tuple[str, Any]:
    from timm.models import get_pretrained_cfg, is_model, list_models

    architecture = name.partition(".")[0]
    if not is_model(architecture):
        raise InputError(f"timm has no model '{architecture}'. {suggest(architecture, list_models())}")
    try:
        return architecture, get_pretrained_cfg(name)
    except RuntimeError:
        known = list_models(f"{architecture}.*", include_tags=True)
        raise InputError(f"timm has no weights '{name}'. {suggest(name, known)}") from None
