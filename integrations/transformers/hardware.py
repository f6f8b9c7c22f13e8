"""Choices that depend on the machine."""

import ctypes
import platform
import sys

import torch
import transformers

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def prepare_process() -> None:
    """Set up the process's progress bars, attention and malloc. Only a command should do this."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a kernel for every new length
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    if platform.libc_ver()[0] == "glibc":
        # Reuse freed memory. By default every large tensor is paged in from scratch.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
