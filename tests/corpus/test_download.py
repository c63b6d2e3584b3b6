import json

import pytest
from builders import planted_corpus
from local_hub import RESET_S

from tracegen.corpus.download import DATA_SET, REVISION, download_kernelsight

pytestmark = pytest.mark.usefixtures("blank_figures")
TRAIN = ("train", "data=kernelsight", "trainer.max_epochs=1", "fit.min_crops=160", "model.width=8")


@pytest.fixture
def published(hub, tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    paths = planted_corpus(root, bins=8)
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*.npz")}
    for name, chosen in {"train": paths[:15], "val": paths[15:17], "test": paths[17:], "iid": paths[:3]}.items():
        files[f"splits/{name}.json"] = json.dumps({"traces": [{"path": path} for path in chosen]}).encode()
    hub.serve(DATA_SET, REVISION, files | {"kernels/m/_out/fingerprint/fingerprint.npz": b"not needed"})
    return files


def test_a_download_resumes_and_trains_on_either_split(tracegen, tmp_path, hub, published):
    hub.refused = {sorted(published)[7]}
    assert "again to resume" in tracegen(*TRAIN, status=2).err
    hub.refused = set()
    for words, tested in (((), 3), (("split=grouped",), 4), ((), 3)):
        tracegen(*TRAIN, "out=run", *words)
        tracegen("evaluate", "ckpt=run")
        assert json.loads((tmp_path / "run/metrics.json").read_text())["data"]["n_traces"] == tested
    assert sorted(hub.downloads) == sorted(published)
    assert (tmp_path / "data/kernelsight-grouped/splits/iid.json").exists()


@pytest.mark.parametrize("requests", ["HEAD", "GET"])
def test_a_download_waits_out_the_rate_limit(tmp_path, hub, published, monkeypatch, requests):
    def sleep(seconds):
        if seconds >= RESET_S:
            hub.limited = None

    monkeypatch.setattr("time.sleep", sleep)
    hub.limited = requests
    download_kernelsight(tmp_path)
    assert hub.limited is None
    assert {name: (tmp_path / name).read_bytes() for name in published} == published


def test_offline_it_says_what_to_put_where_and_then_uses_that(tracegen, tmp_path, hub, published, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    message = tracegen(*TRAIN, status=2).err
    assert all(word in message for word in (DATA_SET, REVISION, "data/kernelsight"))
    for name, content in published.items():
        (tmp_path / "data/kernelsight" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data/kernelsight" / name).write_bytes(content)
    tracegen(*TRAIN)
    assert hub.downloads == []
