"""Selection of the compute device and dtype, and deterministic execution."""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import psutil
import torch

from cookietheft.settings import Precision

_REINSTALL_HINT = "To use the GPU, install a build of torch that supports it and its driver"


@cache
def get_device() -> torch.device:
    """Return a working CUDA GPU (in a local worker, that of its rank), or else the CPU.

    If the machine may have a GPU, print the selected device to standard error.
    """
    if not torch.backends.cuda.is_built():
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if shutil.which("nvidia-smi") and not is_hidden:
            _print_device(
                f"the CPU: an NVIDIA driver is installed, but this torch was built without CUDA. {_REINSTALL_HINT}"
            )
        return torch.device("cpu")
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's warnings duplicate the error below
            gpu = _probe_gpu()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        _print_device(
            f"the CPU, because the GPU failed a test computation ({reason}). {_REINSTALL_HINT}, or free its memory"
        )
        return torch.device("cpu")
    if gpu is None:
        return torch.device("cpu")
    _print_device(f"the GPU {gpu}, {torch.cuda.get_device_name(gpu)}. For the CPU, set CUDA_VISIBLE_DEVICES=-1")
    return gpu


def _probe_gpu() -> torch.device | None:
    """Return the GPU after running a test computation on it, or None if there is no GPU.

    `torch.cuda.is_available` is unreliable: it is true for a GPU that torch has no kernels for, and false with an
    old driver.
    """
    gpu_count = torch.cuda.device_count()  # from NVML, which works with any driver version
    if not gpu_count:
        return None
    if "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpu_count)
    gpu = torch.device("cuda", torch.cuda.current_device())
    torch.ones(1, device=gpu).item()
    return gpu


def _print_device(description: str) -> None:
    print(f"Computing on {description}.", file=sys.stderr)


def get_free_memory() -> int:
    """Return the number of bytes that are available for new tensors on the device."""
    if get_device().type == "cpu":
        return psutil.virtual_memory().available
    free_bytes, _ = torch.cuda.mem_get_info(get_device())
    reusable_bytes = torch.cuda.memory_reserved(get_device()) - torch.cuda.memory_allocated(get_device())
    return free_bytes + reusable_bytes


def has_native_bfloat16() -> bool:
    """Return whether the device supports bfloat16 without emulation."""
    if get_device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return has_instructions and has_onednn_bfloat16()


def has_onednn_bfloat16() -> bool:
    """Return whether oneDNN supports bfloat16 on this CPU, natively or by emulation."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def resolve_dtype(precision: Precision) -> torch.dtype:
    """Return the dtype for a `precision` setting.

    `auto` selects bfloat16 only with hardware support, because emulated bfloat16 is slower than float32.
    """
    if precision == "auto":
        precision = "bfloat16" if has_native_bfloat16() else "float32"
    return getattr(torch, precision)


def autocast(dtype: torch.dtype) -> torch.autocast:
    """Return a context that computes matrix products in `dtype`. Weights and their updates stay in float32."""
    return torch.autocast(get_device().type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@contextmanager
def enable_determinism() -> Iterator[None]:
    """Use full IEEE float32 precision and deterministic GPU algorithms within the context.

    The settings are global, so a generator must not yield inside the context.
    """
    backends: Any = torch.backends
    with ExitStack() as exit_stack:
        if get_device().type == "cpu":
            operations = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
        else:
            operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
            exit_stack.callback(setattr, backends.cudnn, "benchmark", backends.cudnn.benchmark)
            backends.cudnn.benchmark = False
            if not torch.get_deterministic_debug_mode():
                exit_stack.callback(torch.set_deterministic_debug_mode, "default")
                torch.set_deterministic_debug_mode("error")
        for operation in operations:
            if operation.fp32_precision not in ("none", "ieee"):
                exit_stack.callback(_restore_precision, operation, operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


def _restore_precision(operation: Any, precision: str) -> None:
    """Restore `precision`. An operation that inherited torch's global setting must continue to inherit it."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


@contextmanager
def fork_seeded_rng(seed: int) -> Iterator[None]:
    """Seed torch within the context, and restore the caller's random state on exit."""
    gpus = [get_device()] if get_device().type == "cuda" else []
    with torch.random.fork_rng(gpus):
        # torch.manual_seed would also seed every other GPU, whose state fork_rng does not restore.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
