"""`hf:` names to pinned files. Reads only JSON, so that a cached model resolves without transformers."""

from typing import Any

from widin.core.errors import InputError
from widin.encoders.files import TOKENIZER_FILES, VOCABULARIES, Files, find, find_weights
from widin.encoders.refs import EncoderRef
from widin.recipe.encoders import EncodersConfig

JOINT_TYPES = ("clip", "siglip")
DETECTOR_TYPES = ("owlvit", "owlv2")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
_USUAL_MODULES = {"Transformer", "Pooling", "Normalize"}
_SAFE = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
_PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin")


def resolve_image(location: str, config: EncodersConfig) -> EncoderRef:
    if config.image_weights:
        raise InputError(
            "image_weights is for timm: and open_clip: architectures. Give these weights as hf:FOLDER.",
            "encoders.image_weights",
        )
    home, model = _model_config(location, config)
    kind = model["model_type"]
    if "vocab_size" in model and "vision_config" not in model:
        raise InputError(
            f"{location} is a text model. Put it under encoders.text, and name an image model such as "
            "hf:facebook/dinov2-small here."
        )
    if "text_config" in model and kind not in JOINT_TYPES:
        raise InputError(f"The image tower of a '{kind}' model is not supported. Use CLIP or SigLIP.")
    processor = home.beside(PROCESSOR_FILES)
    if not processor.names:
        raise home.incomplete(
            f"{location} has no preprocessor_config.json. Save its image processor beside it."
        )
    weights = [find_weights(home, _SAFE, _PICKLED, config.allow_pickle)] if config.pretrained else []
    return EncoderRef.of(
        f"hf:{location}",
        home,
        processor,
        *weights,
        has_text=kind in JOINT_TYPES,
        trust_code=config.trust_code,
        image_size=config.image_size,
        pretrained=config.pretrained,
        **config.squashing(not _has_fixed_shape(processor)),
    )


def _has_fixed_shape(processor: Files) -> bool:
    """Whether it resizes to a height and a width, as SigLIP's does, and not by the shorter side."""
    settings = processor.json(processor.names[-1])
    size = settings.get("image_processor", settings).get("size")
    return isinstance(size, dict) and bool(size.get("height"))


def resolve_text(location: str, config: EncodersConfig) -> EncoderRef:
    home, model = _model_config(location, config)
    kind = model["model_type"]
    if kind in JOINT_TYPES + DETECTOR_TYPES:
        if config.text_pooling:
            raise InputError(f"A {kind} tower pools in its own way: remove this.", "encoders.text_pooling")
        pooling = None
    else:
        _require_bert_like(location, model)
        pooling = config.text_pooling or _trained_pooling(home, model)
    tokenizer = home.beside(TOKENIZER_FILES, needs=[VOCABULARIES])
    if not set(tokenizer.names) - {"tokenizer_config.json", "special_tokens_map.json"}:
        raise home.incomplete(f"{location} has no tokenizer files. Save its tokenizer beside it.")
    return EncoderRef.of(
        f"hf:{location}",
        home,
        tokenizer,
        find_weights(home, _SAFE, _PICKLED, config.allow_pickle),
        trust_code=config.trust_code,
        pooling=pooling,
        wording=config.wording,
    )


def config_of(location: str, *further: str) -> Files:
    home = find(location, ["config.json", *further], needs=[["config.json"]])
    if "config.json" not in home.names:
        raise home.incomplete(f"{location} has no config.json. Name the folder that save_pretrained wrote.")
    return home


def _model_config(location: str, config: EncodersConfig) -> tuple[Files, dict[str, Any]]:
    home = config_of(location, *["*.py"] * config.trust_code)
    model = home.json("config.json")
    if "model_type" not in model:
        fix = f" Try timm:{location.removeprefix('timm/')}." if "architecture" in model else ""
        raise InputError(f"{location} is not a transformers model: its config.json has no model_type.{fix}")
    if "auto_map" in model and not config.trust_code:
        from transformers import CONFIG_MAPPING

        if model["model_type"] not in CONFIG_MAPPING:
            raise InputError(
                f"{location} needs its own code. If you trust it, set encoders.trust_code: true."
            )
    return home, model


def _require_bert_like(location: str, model: dict[str, Any]) -> None:
    fix = "Use CLIP, SigLIP or a BERT-like model such as hf:sentence-transformers/all-MiniLM-L6-v2."
    if "vocab_size" not in model:
        raise InputError(f"{location} has no supported text tower. {fix}")
    generates = any(name.endswith(("CausalLM", "LMHeadModel")) for name in model.get("architectures") or ())
    if generates or model.get("is_encoder_decoder") or model.get("is_decoder"):
        raise InputError(f"{location} generates text and has no pooled embedding. {fix}")
    if model["model_type"].endswith("_text_model"):
        raise InputError(
            f"{location} is half of a joint model. Name the whole model: only its text is loaded."
        )


def _trained_pooling(home: Files, model: dict[str, Any]) -> str:
    # A cache that transformers filled lacks these files even where the model has them, so ask the hub.
    files = home.beside([_MODULES, _POOLING], needs=[[_POOLING]])
    if _POOLING not in files.names:
        # sentence-transformers saves a bare transformer, so one with a head is none of theirs.
        has_head = any(not name.endswith("Model") for name in model.get("architectures") or ())
        if has_head or home.is_fully_listed():
            return "cls"
        raise InputError(
            f"The cache does not say how {home.location} pools its tokens, and the hub cannot be reached. "
            "Try again online, or set encoders.text_pooling to mean or cls, as its model card says."
        )
    settings = files.json(_POOLING)
    modes = [key.split("_", 2)[2] for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    mode = str(settings.get("pooling_mode") or "+".join(modes))
    modules = files.json(_MODULES) if _MODULES in files.names else []
    layers = {module["type"].rpartition(".")[2] for module in modules} - _USUAL_MODULES
    pooling = {"cls": "cls", "cls_token": "cls", "mean": "mean", "mean_tokens": "mean"}.get(mode)
    if pooling is None or layers:
        raise InputError(
            f"{home.location} ends in {' and '.join([f'{mode} pooling', *sorted(layers)])}, which is not "
            "supported. To use its transformer alone, set encoders.text_pooling to cls or mean."
        )
    return pooling
