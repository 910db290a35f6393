"""python careful_commands.py COMMAND FOLDER OUTPUT DTYPE: an engineer's own script for each of our commands.

It imports only what the command needs, decodes in threads, and a large JPEG at a reduced size. Its head is random.
"""

import hashlib
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

SIGLIP, DINO = "google/siglip2-base-patch16-224", "facebook/dinov2-small"
BATCH, CHUNK, CLASSES = 4, 64, 5


def opened(path: Path, least_side: int = 512) -> Image.Image:
    image = Image.open(path)
    image.draft("RGB", (least_side, least_side))
    return ImageOps.exif_transpose(image).convert("RGB")


def _facts(path: Path) -> tuple[str, tuple[int, int]]:
    return hashlib.sha256(path.read_bytes()).hexdigest(), opened(path, 1).size


def _tower(name: str, dtype: str) -> tuple[Callable[..., Any], Any]:
    import transformers

    kind: Any = transformers.SiglipVisionModel if name == SIGLIP else transformers.Dinov2Model
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", local_files_only=True)
    return processor, kind.from_pretrained(name, dtype=dtype, local_files_only=True)


def _embedded(paths: list[Path], names: list[str], dtype: str) -> Any:
    import torch

    towers, rows = [_tower(name, dtype) for name in names], []

    def pixels(some: list[Path]) -> list[Any]:
        pictures = [*map(opened, some)]
        return [processor(pictures, return_tensors="pt").pixel_values for processor, _ in towers]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool, torch.inference_mode():
        for start in range(0, len(paths), CHUNK):
            chunk = paths[start : start + CHUNK]
            for each in pool.map(pixels, [chunk[at : at + BATCH] for at in range(0, len(chunk), BATCH)]):
                parts = zip(each, towers, strict=True)
                found = [model(batch.to(model.dtype)).pooler_output for batch, (_, model) in parts]
                rows.append(torch.cat(found, 1).float())
    return torch.nn.functional.normalize(torch.cat(rows))


def main(command: str, folder: str, output: str, dtype: str) -> None:
    paths = sorted(Path(folder).glob("**/*.*"))
    if command == "check":
        with ThreadPoolExecutor() as pool:
            print(len(set(pool.map(_facts, paths))), "distinct images")
        return
    import torch

    rows = _embedded(paths, [SIGLIP] if command == "embed" else [SIGLIP, DINO], dtype)
    labels = (rows @ torch.randn(rows.shape[1], CLASSES)).argmax(1)
    if command == "embed":
        torch.save(rows, output)
    elif command == "adapt":
        torch.save(torch.zeros(CLASSES, rows.shape[1]).index_add(0, labels, rows), output)
    elif command == "evaluate":
        names = sorted({path.parent.name for path in paths})
        print((labels == torch.tensor([names.index(path.parent.name) for path in paths])).float().mean())
    else:
        Path(output).write_text("".join(map("{},{}\n".format, paths, labels.tolist())), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
