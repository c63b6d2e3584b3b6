"""Calls a compiled library through the C interface of src/plan.cuh."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from tracegen.workloads.base import Skip
from tracegen.workloads.cuda.build import architecture, build_libraries

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)


class _Request(ctypes.Structure):
    _fields_ = (
        ("tensors", ctypes.POINTER(ctypes.c_void_p)),
        ("settings", ctypes.POINTER(ctypes.c_int64)),
        ("allocate", _Allocate),
        ("stream", ctypes.c_void_p),
        ("device", ctypes.c_int),
    )


def load(path: Path) -> ctypes.CDLL:
    """Open the compiled library at `path`, and declare the signatures of its three C functions."""
    library = ctypes.CDLL(str(path))
    library.tracegen_create.argtypes = [ctypes.POINTER(_Request), ctypes.POINTER(ctypes.c_void_p)]
    library.tracegen_launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    library.tracegen_destroy.argtypes = [ctypes.c_void_p]
    library.tracegen_create.restype = library.tracegen_launch.restype = ctypes.c_char_p
    library.tracegen_destroy.restype = None
    return library


def library_for(name: str, device: torch.device) -> ctypes.CDLL:
    """Return the named library, loaded for `device` and compiled first if need be.

    Raises `Skip` if this GPU cannot run the library, or this machine cannot compile it.
    """
    library = _built(name, architecture(torch.cuda.get_device_capability(device)))
    if isinstance(library, str):
        raise Skip(library)
    return library


@cache
def _built(name: str, arch: str) -> ctypes.CDLL | str:
    result = build_libraries([name], arch)[name]
    return load(result) if isinstance(result, Path) else result


class Plan:
    """A library's kernels, bound to contiguous tensors and ready to launch. It keeps those and its workspace alive."""

    def __init__(self, library: ctypes.CDLL, tensors: Sequence[Tensor], settings: Sequence[int]) -> None:
        assert all(tensor.is_contiguous() for tensor in tensors)
        device, kept = tensors[0].device, list(tensors)
        errors: list[BaseException] = []

        def allocate(size: int) -> int | None:
            try:
                kept.append(torch.zeros(size, dtype=torch.uint8, device=device))
            except BaseException as error:  # it cannot pass through C
                errors.append(error)
                return None
            return kept[-1].data_ptr()

        self._library, self._device, self._kept, self._handle = library, device, kept, ctypes.c_void_p()
        request = _Request(
            (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors)),
            (ctypes.c_int64 * len(settings))(*settings),
            _Allocate(allocate),
            torch.cuda.current_stream(device).cuda_stream,
            device.index,
        )
        with torch.cuda.device(device):
            failure = library.tracegen_create(request, self._handle)
        if errors:
            raise errors.pop()
        _raise(failure)
        weakref.finalize(self, library.tracegen_destroy, self._handle)

    def launch(self) -> None:
        """Queues the kernels on PyTorch's current stream."""
        with torch.cuda.device(self._device):
            _raise(self._library.tracegen_launch(self._handle, torch.cuda.current_stream(self._device).cuda_stream))


def _raise(failure: bytes | None) -> None:
    if failure is not None:
        raise RuntimeError(failure.decode(errors="replace"))
