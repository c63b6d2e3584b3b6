import contextlib
import copy
import gc
import os
import threading
from pathlib import Path

import pytest
from real_ncu import VERSIONS, real_ncu

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# Importing PyTorch and the tests makes millions of objects that live on. Collecting them again and again is slow.
gc.set_threshold(50_000)

with contextlib.suppress(ImportError):  # `make test-gpu` needs only pytest
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
    settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Tests that use CUDA in this process go last: under EXCLUSIVE_PROCESS, its context locks all workers out."""
    items.sort(key=lambda item: item.get_closest_marker("holds_gpu") is not None)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")


@pytest.fixture(scope="session")
def shared():
    """The folder of real profiles beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "profiles").is_dir():
        if os.environ.get("CI"):
            pytest.fail("CI needs the real profiles in ../shared")
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests leave the user's cache alone, unless TRACEGEN_CACHE names one."""
    os.environ.setdefault("TRACEGEN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """Skips `fsync`, which only matters after a power failure. The suite writes some 18,000 files."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(scope="session", autouse=True)
def _compose_each_command_line_once():
    """Hydra takes a tenth of a second, and many tests give the same words. A user's own configs may change."""
    from tracegen.api.composing import Configs

    compose, known = Configs.compose, {}

    def remembering(configs, overrides=(), **options):
        if configs.folder or options:
            return compose(configs, overrides, **options)
        if (key := (configs.command, *overrides)) not in known:
            known[key] = compose(configs, overrides)
        return copy.deepcopy(known[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Configs, "compose", remembering)
        yield


@pytest.fixture
def tracegen(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its exit status, and returns what it printed."""
    from tracegen.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


@pytest.fixture
def groups_as_stored(monkeypatch):
    """Profiles are not joined by their kernels. Those of `stored/v2` are twins, and stand for several programs."""
    monkeypatch.setattr("tracegen.corpus.index._by_program", lambda entries: entries)


@pytest.fixture
def forked_workers(monkeypatch):
    """A capture's workers are forked, which spares each the import of PyTorch."""
    from forked import fork_workers

    fork_workers(monkeypatch)


@pytest.fixture
def blank_figures(monkeypatch):
    """`evaluate` and `benchmark` write their pictures without drawing them, which is most of their time in a test."""
    from tracegen.report import benchmark, evaluation

    for name in ("confusion_figure", "curves_figure", "importance_figure", "trace_figure"):
        monkeypatch.setattr(evaluation, name, lambda *_: None)
    monkeypatch.setattr(benchmark, "_figure", lambda _: None)
    for module in (benchmark, evaluation):
        monkeypatch.setattr(module, "rendered", lambda *_: b"blank")


@pytest.fixture(params=VERSIONS or [None], ids=lambda path: path and path.parents[1].name)
def each_ncu(request, monkeypatch):
    """Runs the test once with each real Nsight Compute as the installed one."""
    if request.param:
        monkeypatch.setenv("TRACEGEN_NCU", str(request.param))
    return real_ncu()


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """Points huggingface_hub at a local server, with an empty cache."""
    from huggingface_hub import constants
    from local_hub import LocalHub

    with LocalHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path_factory.mktemp("hub")),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield server
        server.shutdown()
