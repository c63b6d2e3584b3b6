"""usage: tracegen build [arch=sm_90a] [libraries=[NAME,...]]

Compiles the CUDA libraries ahead of a capture. It needs nvcc, but no GPU.
"""

from pathlib import Path

from tracegen.api.settings import Invocation
from tracegen.system.errors import InputError
from tracegen.workloads.cuda.build import LIBRARIES, build_libraries


def run(call: Invocation) -> None:
    """Compile the chosen libraries, and print each one's path. Raises `InputError` if one fails to build."""
    arch: str = call.get("arch", str)
    chosen: list[str] | None = call.get("libraries", list[str] | None)
    built = build_libraries(chosen or LIBRARIES, arch)
    failures = []
    for name, result in built.items():
        if isinstance(result, Path):
            print(f"{name:22}{result}")
        elif not chosen and (reason := LIBRARIES[name].unsupported(arch)):
            print(f"{name:22}skipped: {reason}")
        else:
            print(f"{name:22}failed")
            failures.append(result)
    if failures:
        raise InputError(failures[0])
