"""Loading a transformers model: in fp32, strictly and quietly."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from widin.core.errors import InputError
from widin.encoders.refs import EncoderRef

# Checkpoints may lack these, and no tower here uses them.
_UNUSED = ("pooler.dense.", "mask_token", "num_batches_tracked")


def model_folder(ref: EncoderRef) -> Path:
    """All the parts lie in one folder; asking for each downloads those that are missing."""
    (folder,) = {part.folder() for part in ref.files}
    return folder


def load_pretrained(auto_class: Any, ref: EncoderRef) -> Any:
    with reading(ref.name):
        model, report = auto_class.from_pretrained(
            model_folder(ref),
            dtype=torch.float32,
            trust_remote_code=ref.trust_code,
            use_safetensors=any(name.endswith(".safetensors") for name in ref.files[-1].names),
            ignore_mismatched_sizes=True,  # So that they are reported, and refused below by name.
            output_loading_info=True,
        )
    absent = [key for key in report["missing_keys"] if not any(part in key for part in _UNUSED)]
    if faults := sorted([*absent, *(key for key, *_ in report["mismatched_keys"])]):
        raise InputError(
            f"The weights of {ref.name} do not fit its config.json: {len(faults)} are missing or have "
            f"another shape, such as {', '.join(faults[:3])}."
        )
    return model.eval()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Silence transformers' bars and load reports, and blame its refusals on the model."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"transformers cannot load {name}: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
