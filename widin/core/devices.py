"""Which device computes. Nothing else in the program names one."""

import os
import re
import threading
import warnings
from contextlib import suppress
from typing import Any

import torch


def pick_device(accelerated: bool = True) -> torch.device:
    """CUDA where torch can use it, else Apple's MPS, else the CPU."""
    if accelerated and why_no_cuda() is None:
        return torch.device("cuda")
    if accelerated and torch.backends.mps.is_available():
        return torch.device("mps")
    return torch.device("cpu")


def why_no_cuda() -> str | None:
    """What keeps torch off this process's CUDA cards, and the remedy; None if it can use them all.

    It launches nothing, so asking takes no GPU memory.
    """
    build = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{build} was built without CUDA: install a CUDA build"
    with warnings.catch_warnings(action="ignore"):  # torch says the same at length
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = re.split(r"\.\s|\n", str(error))[0]
            return f"{build} needs a GPU whose driver supports CUDA {torch.version.cuda} ({cause})"
    if torch.version.hip:  # AMD's cards have no compute capability to compare
        return None
    for card in map(torch.cuda.get_device_properties, range(torch.cuda.device_count())):
        if not any(_runs_on(kernels, card.major, card.minor) for kernels in torch.cuda.get_arch_list()):
            return (
                f"{build} has no kernels for the {card.name} (compute capability {card.major}.{card.minor}): "
                "install a build that has, or hide the card with CUDA_VISIBLE_DEVICES"
            )
    return None


def _runs_on(kernels: str, major: int, minor: int) -> bool:
    """`sm_86` is machine code for 8.6 to 8.9. `compute_86` is compiled by the driver, for any later card."""
    built_for = divmod(int(re.sub(r"\D", "", kernels)), 10)
    return built_for <= (major, minor) and (kernels.startswith("compute") or built_for[0] == major)


def native_bf16(device: torch.device | str) -> bool:
    """Whether bf16 is faster than fp32 there, not merely emulated."""
    device = torch.device(device)
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu":
        has_it = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return bool(has_it) and not _held_to("SSE41|AVX|AVX2.*|AVX512_CORE|AVX512_CORE_VNNI")
    return False


def native_int8(device: torch.device) -> bool:
    """Whether torch multiplies eight-bit integers there faster than floats."""
    has_them = (
        device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
    )
    return bool(has_them) and not _held_to("SSE41|AVX")


def default_fp32_is_slow(device: torch.device) -> bool:
    """torch's products in fp32 are those of Intel's MKL, which has half of oneDNN's speed on AMD's AVX-512."""
    return native_int8(device) and str(torch.cpu.get_capabilities().get("cpu_name")).startswith("AMD")


def _held_to(instruction_sets: str) -> bool:
    """oneDNN, which does torch's products in bf16 and int8, can be told to act as on an older processor."""
    return bool(re.fullmatch(instruction_sets, os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()))


def int8_is_fastest(device: torch.device) -> bool:
    """With AMX, products in bf16 are already so cheap that rounding would cost more than it saves."""
    return native_int8(device) and not (torch.cpu._is_amx_tile_supported() and native_bf16(device))


class _TrueFp32:
    """Inside it, fp32 on a GPU is a CPU's fp32. By default, cuDNN rounds a convolution's inputs to TF32.

    The switches belong to the whole process, so the last thread to leave puts the caller's back.
    """

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        cudnn: Any = torch.backends.cudnn
        matmul: Any = torch.backends.cuda.matmul
        with self._lock:
            if not self._inside:
                self._before = [(part, part.fp32_precision) for part in (cudnn.conv, cudnn.rnn, matmul)]
                cudnn.allow_tf32 = matmul.allow_tf32 = False
                for part, _ in self._before:
                    part.fp32_precision = "ieee"
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                # torch has two sets of switches, and refuses to read the older one where they disagree.
                (_, convolutions), _, (matmul, products) = self._before
                torch.backends.cudnn.allow_tf32 = convolutions == "tf32"
                matmul.allow_tf32 = products == "tf32"
                for part, precision in self._before:
                    part.fp32_precision = precision


true_fp32 = _TrueFp32()


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU. Only torch's own CUDA allocator has a class for it, and not CUDA's libraries or MPS."""
    return any(
        isinstance(found, torch.OutOfMemoryError)
        or (
            isinstance(found, RuntimeError)
            and bool(re.search("out of memory|STATUS_ALLOC_FAILED", str(found)))
        )
        for found in (error, error.__cause__)
    )


def gpu_load(device: torch.device) -> dict[str, float]:
    """How busy the whole card is, and how much of its memory this process holds."""
    if device.type == "mps":
        return {"gpu_memory_gb": torch.mps.driver_allocated_memory() / 1e9}
    load = {}
    if device.type == "cuda":
        load["gpu_memory_gb"] = torch.cuda.memory_reserved(device) / 1e9
        with suppress(Exception):  # A slice of a card does not say, and NVML has its own classes of error.
            load["gpu_percent"] = float(torch.cuda.utilization(device))
    return load
