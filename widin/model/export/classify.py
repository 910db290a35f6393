"""Runs the exported model beside this file. It needs only what requirements.txt lists."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

Source = str | Path | Image.Image
BATCH = 8


class Classifier:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        import onnxruntime

        self.settings = json.loads(Path(folder, "preprocessing.json").read_text(encoding="utf-8"))
        self.classes: list[str] = self.settings["classes"]
        onnxruntime.disable_telemetry_events()
        self.session = onnxruntime.InferenceSession(
            str(Path(folder, "model.onnx")), providers=["CPUExecutionProvider"]
        )

    def run(self, images: Sequence[Source]) -> dict[str, NDArray[Any]]:
        """`probabilities` [images, classes] and, from a calibrated model, `distance` and `sure` [images]."""
        names, batches = [output.name for output in self.session.get_outputs()], []
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(images), BATCH):
                each = list(pool.map(self.inputs_of, images[start : start + BATCH]))
                inputs = {name: np.stack([one[name] for one in each]) for name in self.settings["inputs"]}
                batches.append(self.session.run(None, inputs))
        outputs = {name: np.concatenate([batch[at] for batch in batches]) for at, name in enumerate(names)}
        if cuts := self.settings["sure"]:
            confident = outputs["probabilities"].max(1) >= cuts["min_score"]
            outputs["sure"] = confident & (outputs["distance"] <= cuts["max_distance"])
        return outputs

    def inputs_of(self, image: Source) -> dict[str, NDArray[np.float32]]:
        picture = as_rgb(image, self.settings["pixel_range"], self.settings["least_side"])
        return {name: pixels_of(picture, steps) for name, steps in self.settings["inputs"].items()}

    def predict_proba(self, images: Sequence[Source]) -> NDArray[Any]:
        return self.run(images)["probabilities"]

    def predict(self, images: Sequence[Source]) -> list[tuple[str, float]]:
        return [(self.classes[row.argmax()], float(row.max())) for row in self.predict_proba(images)]


def opened(file: str | Path) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        from pillow_heif import register_heif_opener  # Only HEIC files need it.

        register_heif_opener()
        return Image.open(file)


def as_rgb(source: Source, pixel_range: Sequence[float] | None, least_side: int | None = None) -> Image.Image:
    """Upright, on white where it is transparent, and with 8 bits a channel.

    A JPEG file is halved, up to three times, while both of its sides stay at `least_side` or more.
    """
    given = source if isinstance(source, Image.Image) else opened(source)
    if least_side and given is not source and given.format in ("JPEG", "MPO"):
        given.draft(None, (least_side, least_side))
    if (
        pixel_range
        and any(";16" in str(tile.args) for tile in getattr(given, "tile", []))
        and given.mode[0] == "R"
    ):
        raise ValueError(f"Pillow drops the low bits of {source}. Scale {pixel_range} to 8 bits first.")
    image = ImageOps.exif_transpose(given)
    if image.mode[0] in "IF":
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        holds_8_bits = image.mode == "I" and given.format != "PPM" and values.max() <= 255
        usual = 1 if image.mode == "F" else 255 if holds_8_bits else 65535
        black, white = pixel_range or (0, max(usual, float(values.max())))
        spread = (values.clip(black, white) - black) * (255 / (white - black))
        image = Image.fromarray(spread.round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def pixels_of(picture: Image.Image, steps: Mapping[str, Any]) -> NDArray[np.float32]:
    """[3, side, side]: squashed, resized, cut to its middle and normalised."""
    longest = steps["max_aspect"] * min(picture.size)
    left, top = (max(0, side - longest) // 2 for side in picture.size)
    picture = picture.crop((left, top, picture.width - left, picture.height - top))
    if steps["squash_over"] and max(picture.size) > steps["squash_over"] * min(picture.size):
        square = min(max(picture.size), 2 * steps["crop"])
        picture = picture.resize((square, square), Image.Resampling.BICUBIC)
    size, short = steps["resize"], min(picture.size)
    width, height = (int(size * side / short) if steps["keep_aspect"] else size for side in picture.size)
    picture = picture.resize((width, height), Image.Resampling[steps["resample"]])
    side = steps["crop"]
    left, top = (
        round((edge - side) / 2) if steps["round_crop"] else (edge - side) // 2 for edge in picture.size
    )
    values = np.asarray(picture.crop((left, top, left + side, top + side)), dtype=np.float32) / 255
    return np.asarray((values - steps["mean"]) / steps["std"], dtype=np.float32).transpose(2, 0, 1)
