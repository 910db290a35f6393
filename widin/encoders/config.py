"""What a spec says of its encoders, and what that resolves to."""

import json
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field

from widin.core.hashing import digest_of
from widin.core.settings import ModelName, Settings, SpecPath
from widin.encoders.files import Files


class EncodersConfig(Settings):
    image: ModelName
    """`open_clip:ViT-L-14/openai`, `hf:ID_OR_FOLDER` or `timm:NAME`."""
    text: ModelName | None = None
    """Leave it out to use the image model's own text tower."""
    image_size: int | None = Field(None, ge=8, le=2048)
    """Side of the image tower's input, in pixels. By default, the model's own."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of image embedding. `auto` is bf16 where the hardware has it."""
    wording: Literal["exact", "stock"] = "exact"
    """`stock` sends every padded position through the library's forward: the same result, slower."""
    image_weights: SpecPath | None = None
    """A local checkpoint for a `timm:` or `open_clip:` architecture."""
    pretrained: bool = True
    """False gives an untrained image tower, the same one every time."""
    text_pooling: Literal["cls", "mean"] | None = None
    """For BERT-like towers. By default, as a sentence-transformers model was trained, or else `cls`."""
    allow_pickle: bool = False
    """Read `.bin`, `.pt` and `.pth` weights, with PyTorch's weights-only unpickler."""
    trust_code: bool = False
    """Run Python code that comes with an `hf:` model."""


@dataclass(frozen=True)
class EncoderRef:
    """One tower, pinned so that any machine loads the same thing."""

    name: str
    fingerprint: str
    """A digest of the files' contents and the recipe. Locations and library versions are no part of it."""
    files: tuple[Files, ...]
    recipe_json: str
    has_text: bool = False
    """Whether an image tower's model also holds a text tower."""
    trust_code: bool = False

    @classmethod
    def of(
        cls, name: str, *files: Files, has_text: bool = False, trust_code: bool = False, **recipe: Any
    ) -> Self:
        """`recipe` is whatever else, beside the files, decides the tower's output."""
        fingerprint = digest_of(name.partition(":")[0], [part.digest() for part in files], recipe)
        return cls(name, fingerprint, files, json.dumps(recipe), has_text, trust_code)

    @property
    def family(self) -> str:
        return self.name.partition(":")[0]

    @property
    def recipe(self) -> dict[str, Any]:
        return dict(json.loads(self.recipe_json))


@dataclass(frozen=True)
class Towers:
    image: EncoderRef
    text: EncoderRef | None
    joint: bool
    """Whether the two were trained together, and so share a space without alignment."""
