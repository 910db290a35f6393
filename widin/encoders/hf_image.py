"""transformers' image towers."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from widin.core.errors import InputError
from widin.encoders.hf_model import load_pretrained, model_folder, reading
from widin.encoders.hf_names import JOINT_TYPES
from widin.encoders.hf_saved import rebuilt, resized, tokens_first_in_memory
from widin.encoders.image import ImageEncoder
from widin.encoders.refs import EncoderRef

_POOLED_AT_CLS = ("clip_vision_model", "dinov2", "vit", "vit_mae")


class HFImageEncoder(ImageEncoder):
    family = "hf"

    def __init__(
        self, model: Any, projection: nn.Linear | None, processor: Any, resized: bool, code: dict[str, bytes]
    ) -> None:
        super().__init__()
        # ViT's dense pooler is untrained in most checkpoints: its classifiers read the CLS token.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        if hasattr(getattr(model, "embeddings", None), "mask_token"):
            model.embeddings.mask_token = None
        self._is_mae = model.config.model_type == "vit_mae"
        if self._is_mae:
            model.config.mask_ratio = model.embeddings.config.mask_ratio = 0.0  # It masks in eval mode too.
        for module in model.modules():
            if isinstance(module, nn.MultiheadAttention) and module.batch_first:
                module.register_forward_pre_hook(_before_pooling)
        if model.config.model_type == "siglip_vision_model":
            model.embeddings.register_forward_hook(_after_patching)
        self.model, self.projection = model, projection
        self._processor, self._code = processor, code
        interpolates = resized and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if interpolates else {}
        self.architecture = {
            "resized": resized,
            "projection": None if projection is None else projection.out_features,
            "own_code": bool(code),
        }

    def forward(self, pixels: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self._options)
        if self._is_mae:  # Ascending noise keeps the patches in order.
            patch = self.model.config.patch_size
            patches = (pixels.shape[2] // patch) * (pixels.shape[3] // patch)
            options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        output = self.model(pixel_values=pixels, **options)
        pooled = getattr(output, "pooler_output", None)
        features: Tensor = output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
        return features if self.projection is None else self.projection.forward(features)

    def with_patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        assert self.projection is not None
        hidden = self.model(pixel_values=pixels, **self._options).last_hidden_state
        tokens = self.projection(self.model.post_layernorm(hidden))
        return tokens[:, 0], tokens[:, 1:]

    def library_preprocess(self, picture: Image) -> Tensor:
        return torch.as_tensor(
            self._processor(images=_resized_for(self._processor, picture))["pixel_values"][0]
        )

    def read_at_first_token(self) -> list[nn.Module]:
        if self.architecture["own_code"] or self.model.config.model_type not in _POOLED_AT_CLS:
            return []
        last = {name.rpartition(".")[2]: module for name, module in self.model.named_modules()}
        return [last[name] for name in ("o_proj", "out_proj", "mlp") if name in last]

    def write_files(self, folder: Path) -> None:
        self.model.config.to_json_file(folder / "config.json")
        self._processor.to_json_file(folder / "preprocessor_config.json")
        for name, source in self._code.items():
            (folder / name).write_bytes(source)


def _resized_for(processor: Any, picture: Image) -> Image:
    """The processor's own first step, if that is the usual one. It would copy a photograph to NumPy and back."""
    from transformers.image_processing_backends import PilBackend

    steps = "preprocess", "process_image", "_preprocess", "resize"
    is_usual = all(getattr(type(processor), step, None) is getattr(PilBackend, step) for step in steps)
    if not (is_usual and processor.do_resize and isinstance(processor.resample, int)):
        return picture
    size = {name: side for name, side in dict(processor.size).items() if side}
    is_plain = size.keys() in ({"shortest_edge"}, {"height", "width"})
    return resized(picture, size, processor.resample) if is_plain else picture


def _after_patching(_: nn.Module, inputs: tuple[Tensor, ...], tokens: Tensor) -> Tensor:
    """SigLIP leaves its tokens transposed in memory, and every block would then copy them twice."""
    return tokens.contiguous()


def _before_pooling(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    if len(inputs) != 3 or inputs[1] is not inputs[2] or inputs[0] is inputs[1]:
        return inputs
    tokens = tokens_first_in_memory(inputs[1])
    return inputs[0], tokens, tokens


def load(ref: EncoderRef) -> ImageEncoder:
    from transformers import AutoConfig, AutoModel

    folder, size = model_folder(ref), ref.architecture["image_size"]
    with reading(ref.name):
        processor = _processor(folder, ref.trust_code)
        if ref.architecture["pretrained"]:
            model = load_pretrained(AutoModel, ref)
        else:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=ref.trust_code)
            model = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=ref.trust_code)
    projection = None
    if model.config.model_type in JOINT_TYPES:
        model, projection = model.vision_model, getattr(model, "visual_projection", None)
    if size:
        _resize(processor, size)
    own_code = type(model).__module__.startswith("transformers_modules")
    code = {path.name: path.read_bytes() for path in folder.glob("*.py")} if own_code else {}
    return HFImageEncoder(model, projection, processor, bool(size), code)


def rebuild(architecture: dict[str, Any], folder: Path, trust_code: bool) -> ImageEncoder:
    with suppress(OSError, ValueError, KeyError):  # transformers says what is wrong with the files.
        if plain := rebuilt(architecture, folder):
            return plain
    from transformers import AutoConfig, AutoModel

    if architecture["own_code"] and not trust_code:
        raise InputError(f"{folder} needs its own code. If you trust it, load it with trust_code=True.")
    with reading(str(folder)):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_code)
        model = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=trust_code)
        processor = _processor(folder, trust_code)
    projection = (
        nn.Linear(config.hidden_size, width, bias=False) if (width := architecture["projection"]) else None
    )
    code = {path.name: path.read_bytes() for path in folder.glob("*.py")} if architecture["own_code"] else {}
    return HFImageEncoder(model, projection, processor, architecture["resized"], code)


def has_patches(ref: EncoderRef) -> bool:
    return bool(ref.files[0].json("config.json")["model_type"] == "clip")


def load_classifier(ref: EncoderRef) -> tuple[Tensor, Tensor] | None:
    config = ref.files[0].json("config.json")
    supervised = any(name.endswith("ForImageClassification") for name in config.get("architectures") or ())
    # Other types, DINOv2 among them, classify from features that the tower does not give.
    reads_output = config["model_type"] in ("vit", "deit", "beit", "swin", "resnet", "regnet", "convnext")
    if not (supervised and reads_output and ref.architecture["pretrained"]):
        return None
    from transformers import AutoModelForImageClassification

    head = load_pretrained(AutoModelForImageClassification, ref).classifier
    layers = [module for module in head.modules() if isinstance(module, nn.Linear)]
    return (layers[0].weight, layers[0].bias) if len(layers) == 1 else None


def _processor(folder: Path, trust_code: bool) -> Any:
    from transformers import AutoImageProcessor

    # Pillow's resizing is what these models were trained and published with.
    return AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=trust_code)


def _resize(processor: Any, side: int) -> None:
    """Scale the processor's resize and crop together, so that it keeps the same share of the picture."""
    names = ["size", "crop_size"] if getattr(processor, "do_center_crop", False) else ["size"]
    final = getattr(processor, names[-1])
    scale = side / (final.get("height") or final["shortest_edge"])
    for name in names:
        sizes = getattr(processor, name)
        setattr(processor, name, type(sizes)(**{k: round(v * scale) for k, v in dict(sizes).items() if v}))
