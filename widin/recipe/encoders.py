"""A recipe's encoders, and those that a search chooses among."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from widin.core.settings import AddedLater, ModelName, Settings, SpecPath

# The ratio of a picture's sides. Up to 3:2, a photograph loses more accuracy by squashing than by cropping.
SQUASH_OVER = {"auto": 1.6, "whole": 1.0}

NativePrecision = Literal["fp32", "bf16"]
Precision = Literal["fp32", "bf16", "int8"]


class EncodersConfig(Settings):
    image: ModelName
    """`open_clip:ViT-L-14/openai`, `hf:ID_OR_FOLDER` or `timm:NAME`."""
    text: ModelName | None = None
    """Leave it out to use the image model's own text tower."""
    image_size: int | None = Field(None, ge=8, le=2048)
    """Side of the image tower's input, in pixels. By default, the model's own."""
    framing: Annotated[Literal["auto", "whole", "crop"], AddedLater("crop")] = "auto"
    """Which pictures are squashed into a square, where a library would cut off their ends: long ones, all or none."""
    precision: Literal["auto", "fast", "fp32", "bf16", "int8"] = "auto"
    """Of image embedding. `auto` is bf16 where the hardware has it. `fast` is int8 where that is faster still
    and the tower passes a check, and otherwise `auto`."""
    wording: Literal["exact", "stock"] = "exact"
    """`stock` sends every padded position through the library's forward: the same result, slower."""
    image_weights: SpecPath | None = None
    """A local checkpoint for a `timm:` or `open_clip:` architecture."""
    as_named: Annotated[bool, AddedLater(True)] = False
    """Build the image tower as its library does for the name, even where such weights are often trained otherwise."""
    pretrained: bool = True
    """False gives an untrained image tower, the same one every time."""
    text_pooling: Literal["cls", "mean"] | None = None
    """For BERT-like towers. By default, as a sentence-transformers model was trained, or else `cls`."""
    allow_pickle: bool = False
    """Read `.bin`, `.pt` and `.pth` weights, with PyTorch's weights-only unpickler."""
    trust_code: bool = False
    """Run Python code that comes with an `hf:` model."""

    def squashing(self, library_crops: bool) -> dict[str, Any]:
        """What `framing` adds to a tower's architecture. Nothing where no pixel changes, to share embeddings."""
        return {"squash_over": SQUASH_OVER[self.framing]} if self.framing != "crop" and library_crops else {}


class Candidate(Settings):
    """An image tower with the text tower and the alignment that suit it."""

    image: ModelName
    text: ModelName | None = None
    """Leave it out to use the image model's own text tower."""
    align: Literal["none", "linear", "finetune"] = "none"
    image_size: int | None = Field(None, ge=8, le=2048)
    """By default `encoders.image_size`."""
    image_weights: SpecPath | None = None
    weight: Annotated[PositiveFloat | None, AddedLater(1.0)] = None
    """Its part in a mix, before the validation images are heard."""

    @property
    def prior(self) -> float:
        """A tower that needs a separate text tower learnt without text, and changes more with the domain."""
        return self.weight or (0.25 if self.text else 1.0)

    @property
    def changes(self) -> dict[str, Any]:
        """By dotted key."""
        return {KEYS[name]: value for name, value in self.model_dump(mode="json", include=set(KEYS)).items()}


KEYS = {
    name: "align.mode" if name == "align" else f"encoders.{name}"
    for name in Candidate.model_fields
    if name != "weight"
}
"""The key of a spec that each of a candidate's fields sets."""
