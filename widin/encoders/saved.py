"""An image tower as a folder that needs neither the network nor the original model."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from widin.core.errors import InputError
from widin.encoders.attending import AttendingEncoder
from widin.encoders.families import FAMILIES
from widin.encoders.files import load_strictly, read_weights
from widin.encoders.image import ImageEncoder, seeded_weights

FORMAT, ATTENDING_FORMAT = 1, 2
"""A tower with attention has a format of its own, so that a release which would ignore that refuses it."""
DESCRIPTION, WEIGHTS, TEXTS = "tower.json", "tower.safetensors", "texts.safetensors"


class _NoRandomWeights(TorchFunctionMode):
    """Weights start as zeros. Drawing them takes seconds, and the saved ones replace them all."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in ("normal_", "uniform_", "kaiming_uniform_"):
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, Parameter):
                tensor.data.zero_()
                return tensor
        return func(*args, **kwargs or {})


def save_image_tower(encoder: ImageEncoder, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    attention = {}
    if isinstance(encoder, AttendingEncoder):
        save_file({"texts": encoder.texts.cpu().contiguous()}, folder / TEXTS)
        encoder, attention = encoder.base, {"format": ATTENDING_FORMAT, "sharpness": encoder.sharpness}
    state = {key: value.detach().cpu().contiguous() for key, value in encoder.state_dict().items()}
    save_file(state, folder / WEIGHTS)
    encoder.write_files(folder)
    description = {"format": FORMAT, "family": encoder.family, "recipe": encoder.architecture} | attention
    description["squash_over"] = encoder.squash_over
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2), encoding="utf-8")


def load_image_tower(folder: Path, *, trust_code: bool = False) -> ImageEncoder:
    """`trust_code` is needed only for a tower whose model came with its own code."""
    try:
        description = json.loads((folder / DESCRIPTION).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a saved image tower: {error}") from error
    if (
        description.get("format") not in (FORMAT, ATTENDING_FORMAT)
        or description.get("family") not in FAMILIES
    ):
        raise InputError(f"{folder} was saved by a later version of widin-orch. Upgrade to load it.")
    with seeded_weights(), _NoRandomWeights():
        encoder = FAMILIES[description["family"]].rebuild_image(description["recipe"], folder, trust_code)
    load_strictly(encoder, read_weights(folder / WEIGHTS), f"the tower saved in {folder}")
    encoder.ready(description.get("squash_over"))
    if description["format"] == ATTENDING_FORMAT:
        return AttendingEncoder(encoder, read_weights(folder / TEXTS)["texts"], description["sharpness"])
    return encoder
