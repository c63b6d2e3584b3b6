import json
import os
import shlex

import pytest
from builders import REPOSITORY, code_blocks, documented_files, kineto_events, listed, run_python, write_profile

pytestmark = pytest.mark.slow


def installed(tmp_path, origin):
    """A function that runs Python with a fresh copy of tracegen, that copy's folder, and the folder it runs in."""
    site, folder = tmp_path / "site", tmp_path / "empty folder"
    folder.mkdir()
    built = run_python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "-t", site, origin, cwd=tmp_path)
    assert built.returncode == 0, built.stderr

    def run(*words):
        result = run_python(*words, cwd=folder, env=os.environ | {"PYTHONPATH": str(site), "PYTHONIOENCODING": "ascii"})
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run, site, folder


@pytest.mark.parametrize("origin", [str(REPOSITORY), f"git+{REPOSITORY.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_from_any_folder(tmp_path, origin):
    run, site, folder = installed(tmp_path, origin)
    assert run("-c", "from tracegen.system.resources import bundled; print(bundled('configs'))").startswith(str(site))
    assert "h100_qwen" in run(site / "bin/tracegen", "download")  # it only lists, from the manifest in the wheel
    write_profile(folder / "é.json", kineto_events([("k", 100, 5, None)]))
    assert "model (100.0%)" in run(site / "bin/tracegen", "predict", "é.json")
    run(site / "bin/tracegen", "capture", "kernel=ops", "backend=estimate", "only=m*/dt-fp16")
    run(site / "bin/tracegen", "train", "root=data/estimated", "trainer.max_epochs=1")
    assert "simulated" in run(site / "bin/tracegen", "evaluate")
    (metrics,) = folder.glob("runs/*/metrics.json")
    assert json.loads(metrics.read_text())["data"]["source"] == "simulated"


def test_a_users_own_workload_and_architecture_run_from_a_wheel_as_the_docs_show(tmp_path):
    run, site, folder = installed(tmp_path, str(REPOSITORY))
    assert (site / "tracegen/py.typed").exists()
    for page in ("workloads.md", "training.md"):
        documented_files(page, folder)
        for line in "".join(code_blocks(page, "sh")).splitlines():
            run(site / "bin/tracegen", *shlex.split(line)[1:])
    assert json.loads((folder / "runs/mine/metrics.json").read_text())["model"]["architecture"] == "my_net.MyNet"
    assert any("swiglu" in path for path in listed(folder / "data/estimated", "train"))
