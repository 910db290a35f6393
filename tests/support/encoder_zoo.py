"""One tiny model of every encoder family, each with its library's own way to embed."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import models
from tests.support.models import LAYERS, VISION, save_hf
from widin.encoders import EncodersConfig, resolve


def pictures(count=3):
    """Smooth random pictures of unequal shapes."""
    rng = np.random.default_rng(0)
    seeds = [Image.fromarray(rng.integers(0, 256, (4, 4, 3), dtype=np.uint8)) for _ in range(count)]
    return [seed.resize((41 + 9 * (n % 5), 60 - 7 * (n % 4))) for n, seed in enumerate(seeds)]


def folder_of(name):
    return Path(name.partition(":")[2])


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def towers(image, text=None, framing="crop", **settings):
    """Framed as their libraries frame, with which they are compared."""
    return resolve(EncodersConfig(image=image, text=text, framing=framing, **settings))


def _hf(model, config, companion, **settings):
    def build(folder):
        import transformers

        classes = getattr(transformers, model), getattr(transformers, config)
        return save_hf(folder, classes[0], classes[1](**settings), companion())

    return build


def _cropping_processor():
    from transformers import BitImageProcessorPil

    return BitImageProcessorPil(size={"shortest_edge": 40}, crop_size=models.SQUARE)


def _bert_like(prefix, **settings):
    sizes = {**LAYERS, "vocab_size": 160, "max_position_embeddings": 128, "pad_token_id": 1, **settings}
    return _hf(f"{prefix}Model", f"{prefix}Config", models.bert_tokenizer, **sizes)


def _owlvit(folder):
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    tokenizer = models.clip_tokenizer()
    config = OwlViTConfig(
        text_config=models.clip_text_config(tokenizer), vision_config=VISION, projection_dim=32
    )
    return save_hf(folder, OwlViTForObjectDetection, config, tokenizer)


def _open_clip_siglip(folder):
    models.siglip_tokenizer(folder).save_pretrained(folder)
    trunk = {"patch_size": 8, "img_size": 32, "embed_dim": 32, "depth": 1, "num_heads": 4}
    vision = {"timm_model_name": "vit_base_patch16_siglip_224", "timm_model_kwargs": trunk}
    text = {"context_length": 64, "vocab_size": 400, "no_causal_mask": True, "pool_type": "last"}
    tokenizer = {"hf_tokenizer_name": "beside-the-model", "tokenizer_kwargs": {"clean": "canonicalize"}}
    return models.tiny_open_clip(
        folder,
        vision={**vision, "timm_pool": "map", "timm_proj": "none"},
        text={**text, **tokenizer, "proj_bias": True},
        custom_text=True,
    )


def _open_clip(**settings):
    return lambda folder: models.tiny_open_clip(folder, **settings)


def hf_images(read, auto="AutoModel", **settings):
    def embed(folder, images):
        import transformers

        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        model = getattr(transformers, auto).from_pretrained(folder, **settings)
        return read(model, processor(images=images, return_tensors="pt")["pixel_values"])

    return embed


def hf_texts(read, auto="AutoModel", padding=True):
    def embed(folder, texts):
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        length = 64 if padding == "max_length" else None
        batch = tokenizer(texts, padding=padding, max_length=length, return_tensors="pt")
        return read(getattr(transformers, auto).from_pretrained(folder), batch)

    return embed


def _mean_pooled(model, batch):
    mask = batch["attention_mask"][..., None]
    return (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)


def _open_clip_images(folder, images):
    import open_clip

    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    return model.eval().encode_image(torch.stack([transform(image) for image in images]))


def _open_clip_texts(folder, texts):
    import open_clip

    name = f"local-dir:{folder}"
    return open_clip.create_model(name).eval().encode_text(open_clip.get_tokenizer(name)(texts))


def timm_model(name, images):
    import timm

    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, torch.stack([transform(image) for image in images])


def _timm_images(folder, images):
    model, pixels = timm_model(f"local-dir:{folder}", images)
    return model.forward_head(model.forward_features(pixels), pre_logits=True)


JOINT_IMAGES = hf_images(lambda model, pixels: model.get_image_features(pixels).pooler_output)
POOLED_IMAGES = hf_images(lambda model, pixels: model(pixels).pooler_output.flatten(1))
CLS_IMAGES = hf_images(lambda model, pixels: model(pixels).last_hidden_state[:, 0])
MAE_IMAGES = hf_images(lambda model, pixels: model(pixels).last_hidden_state[:, 0], mask_ratio=0.0)
CLIP_TEXTS = hf_texts(lambda model, batch: model.get_text_features(**batch).pooler_output)
SIGLIP_TEXTS = hf_texts(
    lambda model, batch: model.get_text_features(batch["input_ids"]).pooler_output, padding="max_length"
)
OWLVIT_TEXTS = hf_texts(
    lambda model, batch: model.owlvit.get_text_features(**batch).pooler_output, "OwlViTForObjectDetection"
)
CLS_TEXTS = hf_texts(lambda model, batch: model(**batch).last_hidden_state[:, 0])
MEAN_TEXTS = hf_texts(_mean_pooled)


@dataclass(frozen=True)
class Specimen:
    build: Callable
    images: Callable | None = None
    texts: Callable | None = None


_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
_DECODER = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_intermediate_size": 16}
ZOO = {
    "clip": Specimen(models.tiny_clip, JOINT_IMAGES, CLIP_TEXTS),
    "siglip": Specimen(models.tiny_siglip, JOINT_IMAGES, SIGLIP_TEXTS),
    "owlvit": Specimen(_owlvit, texts=OWLVIT_TEXTS),
    "vit": Specimen(models.tiny_vit, CLS_IMAGES),
    "vit_classifier": Specimen(
        _hf("ViTForImageClassification", "ViTConfig", models.vit_processor, **VISION), CLS_IMAGES
    ),
    "dinov2": Specimen(_hf("Dinov2Model", "Dinov2Config", _cropping_processor, **VISION), POOLED_IMAGES),
    "mae": Specimen(
        _hf("ViTMAEForPreTraining", "ViTMAEConfig", models.vit_processor, **VISION, **_DECODER), MAE_IMAGES
    ),
    "hf_resnet": Specimen(
        _hf("ResNetForImageClassification", "ResNetConfig", _cropping_processor, **_RESNET), POOLED_IMAGES
    ),
    "bert": Specimen(lambda folder: models.tiny_bert(folder, pooling=None), texts=CLS_TEXTS),
    "sentence_bert": Specimen(models.tiny_bert, texts=MEAN_TEXTS),
    "roberta": Specimen(_bert_like("Roberta"), texts=CLS_TEXTS),
    "mpnet": Specimen(_bert_like("MPNet"), texts=CLS_TEXTS),
    "timm_vit": Specimen(models.tiny_timm, _timm_images),
    "timm_resnet": Specimen(models.tiny_resnet, _timm_images),
    "open_clip": Specimen(_open_clip(quick_gelu=True), _open_clip_images, _open_clip_texts),
    "open_clip_resnet": Specimen(
        _open_clip(vision={"layers": [1, 1, 1, 1], "width": 4}, text={"proj_type": "none"}, custom_text=True),
        _open_clip_images,
        _open_clip_texts,
    ),
    "open_clip_siglip": Specimen(_open_clip_siglip, _open_clip_images, _open_clip_texts),
}


def kinds(tower):
    """The specimens with "images" or "texts". The quick run keeps one or two of each library."""
    quick = ("clip", "sentence_bert", "timm_resnet", "open_clip")
    having = [kind for kind, specimen in ZOO.items() if getattr(specimen, tower)]
    return [kind if kind in quick else pytest.param(kind, marks=pytest.mark.slow) for kind in having]
