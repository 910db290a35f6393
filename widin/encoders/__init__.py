"""Image and text towers. `resolve` names them by content; `load_image` and `load_text` build them."""

from widin.encoders.embedding import embed_pictures
from widin.encoders.families import (
    has_patches,
    load_classifier,
    load_image,
    load_text,
    load_tokenizer,
    resolve,
)
from widin.encoders.image import ImageEncoder
from widin.encoders.refs import EncoderRef, Towers
from widin.encoders.saved import load_image_tower, save_image_tower
from widin.encoders.text import TextEncoder
from widin.recipe.encoders import EncodersConfig

__all__ = [
    "EncoderRef",
    "EncodersConfig",
    "ImageEncoder",
    "TextEncoder",
    "Towers",
    "embed_pictures",
    "has_patches",
    "load_classifier",
    "load_image",
    "load_image_tower",
    "load_text",
    "load_tokenizer",
    "resolve",
    "save_image_tower",
]
