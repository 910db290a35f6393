"""Which device computes. Nothing else in the program names one."""

import torch


def pick_device(accelerated: bool = True) -> torch.device:
    """CUDA where torch can use it, else Apple's MPS, else the CPU."""
    if accelerated and torch.cuda.is_available():
        return torch.device("cuda")
    if accelerated and torch.backends.mps.is_available():
        return torch.device("mps")
    return torch.device("cpu")


def native_bf16(device: torch.device | str) -> bool:
    """Whether bf16 is faster than fp32 there, not merely emulated."""
    device = torch.device(device)
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return False
