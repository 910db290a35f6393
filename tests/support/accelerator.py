"""A simulated accelerator. It computes on the CPU, and refuses whatever CUDA or Apple's MPS would refuse.

Importing this registers a torch backend, which cannot be undone: do it only in a process of its own.
"""

from collections import Counter
from functools import cache
from importlib.resources import files

import torch
import torch.nn.functional as F
import yaml
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "simulated"
aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
AUTOCAST = {
    torch.bfloat16: {
        *(F.linear, F.conv2d, F.scaled_dot_product_attention),
        *(torch.addmm, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__),
    },
    torch.float32: {F.layer_norm, F.softmax, torch.Tensor.softmax},
}

operations = Counter()
"""How often the device has run each operator."""


class Refused(RuntimeError):
    pass


class OnDevice(torch.Tensor):
    """Tells torch that it is on the device. Its numbers are in `values_on_cpu`."""

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise Refused("MPS has no float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.values_on_cpu = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise Refused("NumPy cannot read a tensor on the device")

    @classmethod
    def __torch_function__(cls, function, _types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            for dtype, functions in AUTOCAST.items():
                if function in functions and torch.is_autocast_enabled(NAME):
                    args, kwargs = _cast((args, kwargs), dtype)
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, operator, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.overloadpacket not in COPIES:
            _require_one_device(operator, args, kwargs)
        result = _run(operator, *args, **kwargs)
        return result if result is None else return_and_correct_aliasing(operator, args, kwargs, result)


def _cast(arguments, dtype):
    return tree_map_only(OnDevice, lambda one: one.to(dtype) if one.is_floating_point() else one, arguments)


def _run(operator, *args, **kwargs):
    _require_mps_kernel(operator)
    operations[operator] += 1
    destination = args[0].device if operator is aten.copy_.default else kwargs.get("device") or DEVICE
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    args, kwargs = tree_map_only(OnDevice, lambda one: one.values_on_cpu, (args, kwargs))
    result = operator(*args, **kwargs)
    return tree_map_only(torch.Tensor, OnDevice, result) if destination.type == NAME else result


def _require_one_device(operator, args, kwargs):
    """The CPU may supply only indices, and single numbers that an elementwise operator reads."""
    indexes = operator.overloadpacket in INDEXING
    operands = tree_leaves((args[0], args[2:]) if indexes else (args, kwargs))
    takes_numbers = indexes or torch.Tag.pointwise in operator.tags or operator.overloadpacket is aten.fill_
    for at, operand in enumerate(operands):
        if isinstance(operand, torch.Generator):
            raise Refused(f"{operator} was given the CPU's generator")
        if isinstance(operand, torch.Tensor) and not isinstance(operand, OnDevice):
            is_target = at == 0 and (indexes or operator._schema.is_mutable)
            if operand.ndim or is_target or not takes_numbers:
                raise Refused(f"{operator} was given tensors on two devices")


@cache
def _native_functions():
    """torch's own table of operators, which says what backends have a kernel for each."""
    table = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}


@cache
def _require_mps_kernel(operator):
    entry = _native_functions().get(operator.name().removeprefix("aten::"), {})
    delegate = _native_functions().get(entry.get("structured_delegate"), {})
    backends = {
        name for one in (entry, delegate) for key in one.get("dispatch", ()) for name in key.split(", ")
    }
    if backends and not any(name == "MPS" or name.startswith("Composite") for name in backends):
        raise Refused(f"MPS has no kernel for {operator}")


class _Backend(backend_registration._DummyBackendModule):
    @staticmethod
    def get_amp_supported_dtype():
        return [torch.bfloat16]

    # Nothing draws on the device, but fork_rng asks every accelerator.
    get_rng_state = set_rng_state = staticmethod(lambda *_: None)


backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
DEVICE = torch.device(NAME, 0)
# A backend written in Python has no thread of its own to run backward on.
torch.autograd.set_multithreading_enabled(False)

_everything, _kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
# Operators that make a tensor from nothing have no OnDevice to dispatch on.
for _maker in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start_step,
):
    _kernels.impl(_maker, lambda *args, _maker=_maker, **kwargs: _run(_maker, *args, **kwargs), "PrivateUse1")
# torch.tensor(..., device=) copies with subclasses switched off.
_kernels.impl("_copy_from", lambda source, to, *_: _run(aten.copy_.default, to, source), "PrivateUse1")
