"""The peak rates of GPUs, from `peaks.csv`. docs/predict.md describes the table."""

import csv
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "fp16_accumulate", "bf16", "fp8", "int8", "fp4")


class Peaks(NamedTuple):
    """One GPU's data sheet."""

    name: str
    sms: int
    """Streaming multiprocessors, or AMD's compute units."""
    gb_per_s: float
    tflops: dict[str, float]
    """The dense rate of matrix products, for each of `PRECISIONS` that the GPU has."""
    source: str


@cache
def table() -> dict[str, Peaks]:
    """Each GPU's peaks, by each name that its driver may report, in the form that `peaks_of` compares."""
    with Path(__file__).with_name("peaks.csv").open(encoding="utf-8", newline="") as file:
        return {
            _plain(name): Peaks(
                row["name"],
                int(row["sms"]),
                float(row["gb_per_s"]),
                {key: float(row[key]) for key in PRECISIONS if row[key]},
                f"{row['source']}, from memory; {row['compared']} of the figures were compared with published tables",
            )
            for row in csv.DictReader(file)
            for name in (row["name"], *filter(None, row["also_named"].split(";")))
        }


def _plain(name: str) -> str:
    words = re.split(r"[\s_-]+", name.lower())
    return " ".join(word for word in words if word not in ("", "nvidia", "geforce", "tesla", "amd", "instinct"))


def peaks_of(device: Mapping[str, Any]) -> Peaks | None:
    """The peaks of a Recording's `provenance.device`. None unless its whole name is that of one GPU in the table.

    A device that reports another number of SMs is a partition or another variant, and has none either.
    """
    found = table().get(_plain(str(device.get("name"))))
    return found if found and device.get("numSms") in (None, found.sms) else None
