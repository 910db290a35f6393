"""`open_clip:` names to pinned files: ARCHITECTURE/TAG, a folder, or hf-hub:ID."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from widin.core.errors import InputError, suggest
from widin.encoders.files import TOKENIZER_FILES, VOCABULARIES, Files, find, find_weights, local_checkpoint
from widin.encoders.refs import EncoderRef
from widin.recipe.encoders import EncodersConfig

_CONFIG = "open_clip_config.json"
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode", "fill_color")


@dataclass(frozen=True)
class _Model:
    name: str
    settings: dict[str, Any]
    preprocessing: dict[str, Any]
    location: str | None
    """The folder or hub repository of its weights."""

    def shared(self) -> dict[str, Any]:
        return {"embed_dim": self.settings["embed_dim"], "quick_gelu": self.settings.get("quick_gelu", False)}

    def weights(self, config: EncodersConfig) -> Files:
        if config.image_weights:
            return local_checkpoint(config.image_weights, config.allow_pickle)
        if self.location is None:
            from open_clip import list_pretrained_tags_by_model

            tags = ", ".join(list_pretrained_tags_by_model(self.name.partition("/")[0])) or "none"
            raise InputError(
                f"open_clip:{self.name} names no weights on the hub, so it would be random. Write "
                f"ARCHITECTURE/TAG (its tags: {tags}), or give encoders.image_weights."
            )
        safe, pickled = ["open_clip_model.safetensors"], ["open_clip_pytorch_model.bin"]
        return find_weights(Files(self.location, None, ()), safe, pickled, config.allow_pickle)


def resolve_image(name: str, config: EncodersConfig) -> EncoderRef:
    model = _describe(name)
    if config.image_weights and not config.as_named and model.location is None and "/" not in name:
        _refuse_without_tag(name, model)
    return EncoderRef.of(
        f"open_clip:{name}",
        *([model.weights(config)] if config.pretrained else []),
        has_text=config.pretrained or model.location is not None,
        **model.shared(),
        vision=model.settings["vision_cfg"],
        preprocessing={key: model.preprocessing[key] for key in _PREPROCESSING if key in model.preprocessing},
        image_size=config.image_size,
        **config.squashing(model.preprocessing.get("resize_mode") not in ("squash", "longest")),
    )


def _refuse_without_tag(architecture: str, model: _Model) -> None:
    """A file of weights holds neither its activation nor its preprocessing."""
    import open_clip

    tags = open_clip.list_pretrained_tags_by_model(architecture)
    plain = open_clip.transform.PreprocessCfg()

    def differs(card: dict[str, Any]) -> bool:
        other_pixels = any(card[key] != getattr(plain, key) for key in _PREPROCESSING if key in card)
        return other_pixels or (card.get("quick_gelu", False) and not model.shared()["quick_gelu"])

    if telling := [tag for tag in tags if differs(open_clip.get_pretrained_cfg(architecture, tag))]:
        raise InputError(
            f"The weights do not say whether they were trained with QuickGELU, nor on what pixels. Add the tag that "
            f"they were tuned from, as in open_clip:{architecture}/{telling[0]} (its tags: {', '.join(tags)}). "
            "If they were trained from scratch, set encoders.as_named: true."
        )


def resolve_text(name: str, config: EncodersConfig) -> EncoderRef:
    if config.text_pooling:
        raise InputError("An open_clip tower pools in its own way: remove this.", "encoders.text_pooling")
    model = _describe(name)
    text = dict(model.settings["text_cfg"])
    unusual = ("hf_model_name", "tokenizer_mode", "tokenizer_type", "variable_text")
    if any(text.get(key) for key in unusual) or text.get("text_arch", "clip") != "clip":
        raise InputError(f"The text tower of {name} is not supported. Name another in encoders.text.")
    files = [model.weights(config)]
    if tokenizer := text.pop("hf_tokenizer_name", None):
        location = name if Path(name).is_dir() else tokenizer
        files.append(find(location, TOKENIZER_FILES, needs=[VOCABULARIES]))
        if not files[-1].names:
            raise files[-1].incomplete(f"{location} has no tokenizer files. Save its tokenizer beside it.")
    return EncoderRef.of(f"open_clip:{name}", *files, **model.shared(), text=text, wording=config.wording)


def _describe(name: str) -> _Model:
    if name.startswith(("hf-hub:", "/")) or Path(name).is_dir():
        home = find(name.removeprefix("hf-hub:"), [_CONFIG])
        described = home.json(_CONFIG) if home.names else {}
        if "model_cfg" not in described:
            raise home.incomplete(f"{home.location} has no {_CONFIG} with a model_cfg.")
        model = _Model(name, described["model_cfg"], described.get("preprocess_cfg", {}), home.location)
    else:
        model = _built_in(name)
    if not {"vision_cfg", "text_cfg"} <= model.settings.keys() or "multimodal_cfg" in model.settings:
        raise InputError(f"{name} is not a plain image-text model. Try open_clip:ViT-B-32/openai.")
    return model


def _built_in(name: str) -> _Model:
    import open_clip

    architecture, _, tag = name.partition("/")
    settings = open_clip.get_model_config(architecture)
    if settings is None:
        hint = suggest(architecture, open_clip.list_models())
        raise InputError(f"open_clip has no architecture '{architecture}', as in ViT-L-14/openai. {hint}")
    card = open_clip.get_pretrained_cfg(architecture, tag) if tag else {}
    if tag and not card:
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise InputError(f"open_clip has no weights '{tag}' for {architecture}. {suggest(tag, tags)}")
    if card.get("quick_gelu"):
        settings["quick_gelu"] = True  # open_clip only warns, and builds plain GELU.
    repository, _, filename = card.get("hf_hub", "").rpartition("/")
    return _Model(name, settings, card, repository if repository and not filename else None)
