"""Pictures to embeddings, with decoding overlapped."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

import torch
from torch import Tensor

from widin.core.pictures import Pictures
from widin.encoders.image import ImageEncoder

# On a processor, small batches keep the activations in cache; a GPU wants many pictures at once.
_CPU_BATCH_PIXELS = 8 * 224 * 224
_GPU_BATCH_PIXELS = 64 * 224 * 224
_BATCHES_AHEAD = 2


def embed_pictures(
    encoder: ImageEncoder,
    pictures: Pictures,
    device: torch.device | str,
    precision: Literal["fp32", "bf16"],
    progress: Callable[[int], None] | None = None,
) -> Tensor:
    """[N, dim] in float32 on the CPU, not normalised. The encoder is left on `device`.

    `progress` is called after each batch with the number of pictures in that batch.
    """
    device = torch.device(device)
    budget = _CPU_BATCH_PIXELS if device.type == "cpu" else _GPU_BATCH_PIXELS
    batch_size = min(256, max(1, budget // encoder.input_size**2))
    embeddings = torch.empty(len(pictures), encoder.dim)
    was_training = encoder.training
    encoder.to(device).eval()
    done = 0
    try:
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
            for pixels in _decoded_ahead(encoder, pictures, batch_size):
                embeddings[done : done + len(pixels)] = encoder(pixels.to(device))
                done += len(pixels)
                if progress:
                    progress(len(pixels))
    finally:
        encoder.train(was_training)
    return embeddings


def _decoded_ahead(encoder: ImageEncoder, pictures: Pictures, batch_size: int) -> Iterator[Tensor]:
    """Batches of pixels in order. Pillow releases the GIL, so threads decode while the encoder runs."""

    def decode(position: int) -> Tensor:
        return encoder.preprocess(pictures[position])

    waiting: deque[list[Future[Tensor]]] = deque()
    with ThreadPoolExecutor(min(8, torch.get_num_threads()), thread_name_prefix="decode") as pool:
        for start in range(0, len(pictures), batch_size):
            positions = range(start, min(start + batch_size, len(pictures)))
            waiting.append([pool.submit(decode, position) for position in positions])
            if len(waiting) > _BATCHES_AHEAD:
                yield torch.stack([one.result() for one in waiting.popleft()])
        for batch in waiting:
            yield torch.stack([one.result() for one in batch])
