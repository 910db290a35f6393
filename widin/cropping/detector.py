"""OWL-ViT and OWLv2: every class's best box, from one pass over each image.

Their boxes do not depend on the query and they score each query alone, so one pass with all the
classes holds whatever a pass for each class would compute.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from typing import TypeAlias

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from widin.core.devices import true_fp32
from widin.core.errors import InputError, at_key
from widin.core.pictures import Pictures
from widin.cropping import geometry
from widin.encoders.files import TOKENIZER_FILES, VOCABULARIES
from widin.encoders.hf_model import load_pretrained, model_folder, reading
from widin.encoders.hf_names import DETECTOR_TYPES, PROCESSOR_FILES, config_of
from widin.encoders.prefetch import in_batches, prefetched, upload
from widin.encoders.refs import EncoderRef

log = logging.getLogger(__name__)

DetectorRef: TypeAlias = EncoderRef

_GPU_BATCH = 8
_TEXT_BATCH = 512
_EXAMPLE = "hf:google/owlvit-base-patch32"
# For each part of a detector: the files to pin, and those of which it needs one.
_PARTS = {
    "image processor": (PROCESSOR_FILES, PROCESSOR_FILES),
    "tokenizer": (TOKENIZER_FILES, VOCABULARIES),
    "safetensors weights": (("model*.safetensors", "model.safetensors.index.json"), ("model*.safetensors",)),
}


def resolve_detector(name: str) -> DetectorRef:
    """Pins `hf:ID_OR_FOLDER` by the content of its weights, tokenizer and preprocessing."""
    with at_key("cropping.detector"):
        if not name.startswith("hf:"):
            raise InputError(f"'{name}' is not a detector's name. Write hf:ID_OR_FOLDER, as in {_EXAMPLE}.")
        home = config_of(name.removeprefix("hf:").strip())
        kind = home.json("config.json").get("model_type")
        if kind not in DETECTOR_TYPES:
            raise InputError(f"{name} is a '{kind}' model, not OWL-ViT or OWLv2. Try {_EXAMPLE}.")
        files = [home]
        for part, (patterns, needed) in _PARTS.items():
            files.append(home.beside(patterns, needs=[needed]))
            if not files[-1].names:
                raise home.incomplete(
                    f"{name} has no {part}. Save the model and its processor in one folder."
                )
        return DetectorRef.of(name, *files)


def detect(
    ref: DetectorRef,
    pictures: Pictures,
    queries: Sequence[str],
    device: torch.device | str,
    progress: Callable[[int], None] | None = None,
    rivals: Tensor | None = None,
) -> dict[str, Tensor]:
    """Each query's best box in each picture, on the CPU. `progress` is told the size of each batch done.

    boxes  [N, C, 4] float16: left, top, right and bottom, as shares of the picture's width and height
    scores [N, C]    float32: from 0 to 1
    sizes  [N, 2]    int32: width and height

    `rivals` [N, k] names each picture's own queries, and then k takes the place of C. A box counts only for the
    one that scores it highest, and a query that is left with none has an empty box.
    """
    device, asked = torch.device(device), len(queries) if rivals is None else rivals.shape[1]
    boxes = torch.empty(len(pictures), asked, 4, dtype=torch.float16)
    scores = torch.empty(len(pictures), asked)
    sizes = torch.empty(len(pictures), 2, dtype=torch.int32)
    with at_key("cropping.detector"):
        detector = _load(ref, device)

    def decode(position: int) -> Tensor:
        image = pictures[position]
        sizes[position] = torch.tensor(image.size)
        return detector.preprocess(image)

    # One image already fills a processor.
    batches = in_batches(len(pictures), 1 if device.type == "cpu" else _GPU_BATCH)
    with torch.no_grad(), true_fp32, closing(prefetched(decode, batches, device)) as decoded:
        embedded = _embed(detector, tuple(queries))
        for batch, pixels in zip(batches, decoded, strict=True):
            rows = slice(batch.start, batch.stop)
            own = None if rivals is None else rivals[rows]
            boxes[rows], scores[rows] = detector.best_boxes(pixels, sizes[rows], embedded, own)
            if progress:
                progress(len(batch))
    return {"boxes": boxes, "scores": scores, "sizes": sizes}


class _Detector:
    def __init__(self, ref: DetectorRef, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForZeroShotObjectDetection, AutoTokenizer

        ref.verify()
        self.device = device
        self.model = load_pretrained(AutoModelForZeroShotObjectDetection, ref).to(device)
        with reading(ref.name):
            self.processor = AutoImageProcessor.from_pretrained(model_folder(ref), backend="pil")
            self.tokenizer = AutoTokenizer.from_pretrained(model_folder(ref))
        self.pads = self.model.config.model_type == "owlv2" and self.processor.do_pad

    def embed(self, queries: Sequence[str]) -> Tensor:
        """[C, D]. A query too long for the text tower is the mean of its pieces, weighted by length."""
        room = self.model.config.text_config.max_position_embeddings - 2
        tokens = self.tokenizer(list(queries), add_special_tokens=False, verbose=False).input_ids
        if long := [query for query, ids in zip(queries, tokens, strict=True) if len(ids) > room]:
            log.warning(
                "%d of %d detector queries, such as %r, are longer than %d tokens and are read in pieces. "
                "Shorter class names or a shorter cropping.query may give better boxes.",
                *(len(long), len(queries), long[0], room),
            )
        starts = [(owner, at) for owner, ids in enumerate(tokens) for at in range(0, len(ids) or 1, room)]
        owners = torch.tensor([owner for owner, _ in starts])
        pieces = [tokens[owner][at : at + room] for owner, at in starts]
        # The tower is causal and pools at the end token, so the padding after it needs no mask.
        begin, end = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        padded = pad_sequence([torch.tensor([begin, *piece, end]) for piece in pieces], batch_first=True)
        read = self.model.base_model.get_text_features
        features = torch.cat(
            [read(ids.to(self.device)).pooler_output.cpu() for ids in padded.split(_TEXT_BATCH)]
        )
        weighted = normalize(features) * torch.tensor([[len(piece) or 1] for piece in pieces])
        sums = torch.zeros(len(queries), features.shape[1]).index_add(0, owners, weighted)
        return normalize(sums).to(self.device)

    def preprocess(self, image: Image) -> Tensor:
        """[3, S, S]"""
        longest = 2 * self.model.config.vision_config.image_size
        if self.pads and max(image.size) > longest:
            # The processor pads before it shrinks, which would take gigabytes for a panorama.
            image = image.copy()
            image.thumbnail((longest, longest))
        return torch.as_tensor(self.processor(image, return_tensors="pt").pixel_values[0])

    def best_boxes(
        self, pixels: Tensor, sizes: Tensor, queries: Tensor, rivals: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """[B, 3, S, S], [B, 2] and [C, D] -> boxes [B, C, 4] and scores [B, C], on the CPU."""
        grid = self.model.image_embedder(upload(pixels, self.device))[0]
        patches = grid.flatten(1, 2)
        logits = self.model.class_predictor(patches, queries[None])[0]
        if rivals is not None:
            logits = logits.take_along_dim(rivals[:, None].to(self.device), dim=2)
            logits = logits.masked_fill(logits < logits.amax(2, keepdim=True), -torch.inf)
        centres, extents = self.model.box_predictor(patches, grid).chunk(2, dim=-1)
        boxes = torch.cat([centres - extents / 2, centres + extents / 2], dim=-1)
        if self.pads:  # the picture fills only the top left of the square that the boxes refer to
            boxes *= (sizes.amax(1, keepdim=True) / sizes).repeat(1, 2)[:, None].to(self.device)
        boxes = boxes.clamp(0, 1)
        best, patch = logits.masked_fill(geometry.area(boxes)[..., None] == 0, -torch.inf).max(1)
        chosen = boxes.take_along_dim(patch[..., None], dim=1)
        if rivals is not None:
            chosen = chosen * best.isfinite()[..., None]
        return chosen.cpu(), best.sigmoid().cpu()


_load = lru_cache(maxsize=1)(_Detector)
_embed = lru_cache(maxsize=1)(_Detector.embed)
