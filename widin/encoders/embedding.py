"""Pictures to embeddings, with decoding overlapped."""

from collections.abc import Callable, Generator
from contextlib import closing

import torch
from torch import Tensor

from widin.core.devices import true_fp32
from widin.core.pictures import Pictures
from widin.encoders.decoders import Decoders
from widin.encoders.fp32 import quick_fp32
from widin.encoders.image import ImageEncoder
from widin.encoders.int8 import Int8Products
from widin.encoders.pixels import Reader
from widin.encoders.prefetch import in_batches, prefetched, upload
from widin.recipe.encoders import Precision

# On a processor, a large batch's activations go back to the system after each layer, and return as page
# faults. A GPU wants many pictures at once.
_PIXELS_A_THREAD = 2 * 224 * 224
_CPU_BATCH_PIXELS = 8 * 224 * 224
_GPU_BATCH_PIXELS = 64 * 224 * 224

_idle_decoders: dict[tuple[Reader, torch.device], Decoders[tuple[Pictures, int]]] = {}
"""Those of the last call. They take longer to start than a shard takes to embed."""


def batch_size_for(encoder: ImageEncoder, device: torch.device, precision: Precision = "fp32") -> int:
    # The many small steps of int8 each cost something to start.
    threads = max(torch.get_num_threads(), 2 if precision == "int8" else 1)
    on_cpu = min(_CPU_BATCH_PIXELS, _PIXELS_A_THREAD * threads)
    budget = on_cpu if device.type == "cpu" else _GPU_BATCH_PIXELS
    return min(256, max(1, budget // encoder.input_size**2))


def embed_pictures(
    encoder: ImageEncoder,
    pictures: Pictures,
    device: torch.device | str,
    precision: Precision,
    progress: Callable[[int], None] | None = None,
    may_fork: bool = False,
) -> Tensor:
    """[N, dim] in float32 on the CPU, not normalised. The encoder is left on `device`.

    `progress` is called after each batch with the number of pictures in that batch.
    """
    device, reader = torch.device(device), Reader(encoder, precision)
    batches = in_batches(len(pictures), batch_size_for(encoder, device, precision))
    # A single batch is not worth the decoders' start.
    if may_fork and device.type == "cuda" and len(batches) > 1:
        decoded = _in_processes(reader, pictures, batches, device)
    else:
        decoded = prefetched(lambda at: reader.pixels((pictures, at)), batches, device)
    # Fetched at the end, so that a GPU has its next batch before it ends this one.
    embeddings = torch.empty(len(pictures), encoder.dim, device=device)
    mixed_precision = torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
    products = Int8Products(encoder) if precision == "int8" else quick_fp32(device, precision == "fp32")
    # Once glibc has freed a block this large, it keeps smaller ones, which would else return as page faults.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    was_training = encoder.training
    encoder.on(device).eval()
    try:
        with (
            closing(decoded),
            torch.no_grad(),
            true_fp32,
            mixed_precision,
            products,
            encoder.skipping_unread_tokens(),
        ):
            for batch, pixels in zip(batches, decoded, strict=True):
                embeddings[batch.start : batch.stop] = encoder(upload(pixels, device))
                if progress:
                    progress(len(batch))
    finally:
        encoder.train(was_training)
    return embeddings.cpu()


def _in_processes(
    reader: Reader, pictures: Pictures, batches: list[range], device: torch.device
) -> Generator[Tensor, None, None]:
    decoders = _idle_decoders.pop((reader, device), None)
    _idle_decoders.clear()
    decoders = decoders or Decoders(reader.pixels, len(batches[0]), device)
    yield from decoders.pixels(
        [(some, at) for at in range(len(some))] for some in map(pictures.take, batches)
    )
    _idle_decoders[reader, device] = decoders
