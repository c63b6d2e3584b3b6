"""A profile keeps the identity that release 23ab24b gave it. Otherwise a corpus would store it a second time."""

import pytest

from tracegen.readers.profile import read_profile

IDENTITIES = {
    "profiles/kineto/h100_bert_small.json.gz": "2497643d107ff235",
    "profiles/kineto_odd/amd_mi250.json.gz": "69e52517db0a5cc0",
    "public/kineto/mi300_norm_layers.json.gz": "4e253cc5fe2c3f59",
    "public/kineto/v100_mlp_2021.json.gz": "c4a9e5162be932b4",
    "profiles/nsys/h100_two_gpus.sqlite": "d9bcee414509476d",
    "public/nsys/a100_cnn_gpu_metrics.sqlite.gz": "67e32f2159ffd9cc",
    "profiles/ncu/raw_page.csv": "ef977a92c1ea3b0d",
    "profiles/ncu/details_display_names.csv": "7018652cb3557db4",
    "profiles/ncu/gui_export_h800.csv": "8b4ff465d774a16a",
    "profiles/ncu/plain_text.txt": "851f2892b39ec512",
    "public/ncu/cutlass_01.csv.gz": "6dd2c0f61cbb8484",
    "public/ncu/cuda_kernel_library_01.txt.gz": "7c51d2b958a09a6d",
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_identity(shared, name):
    provenance = read_profile(shared / name).provenance
    assert (provenance.identity, provenance.group) == (IDENTITIES[name], f"profile:{IDENTITIES[name]}")
