"""Fetches BackendBench's cases into the Hugging Face cache."""

from pathlib import Path

from tracegen.system.errors import InputError

DATA_SET = "GPUMODE/backendbench_tests"
REVISION = "ca7b1361b162d1499cb22ea4ad589dae506ead5d"
FILE = "backend_bench_problems.parquet"


def download() -> Path:
    """Return the path of the Parquet file at the pinned revision. Once it is cached, this needs no network."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(DATA_SET, FILE, repo_type="dataset", revision=REVISION))
    except Exception as error:  # which errors mean "offline" depends on the HTTP library of the hub's version
        raise InputError(
            f"{FILE} could not be downloaded ({type(error).__name__}); fetch "
            f"https://huggingface.co/datasets/{DATA_SET}/resolve/{REVISION}/{FILE} elsewhere and pass source=FILE"
        ) from None
