import json
import os

import pytest
from builders import REPOSITORY, kineto_events, run_python, write_profile

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("origin", [str(REPOSITORY), f"git+{REPOSITORY.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_from_any_folder(tmp_path, origin):
    site, folder = tmp_path / "site", tmp_path / "empty folder"
    folder.mkdir()
    built = run_python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "-t", site, origin, cwd=tmp_path)
    assert built.returncode == 0, built.stderr

    def run(*words):
        result = run_python(*words, cwd=folder, env=os.environ | {"PYTHONPATH": str(site), "PYTHONIOENCODING": "ascii"})
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert run("-c", "from tracegen.resources import bundled; print(bundled('configs'))").startswith(str(site))
    assert "h100_qwen" in run(site / "bin/tracegen", "download")  # it only lists, from the manifest in the wheel
    write_profile(folder / "é.json", kineto_events([("k", 100, 5, None)]))
    assert "model 100.0%" in run(site / "bin/tracegen", "predict", "é.json")
    run(site / "bin/tracegen", "capture", "kernel=ops", "backend=estimate", "only=m*/dt-fp16")
    run(site / "bin/tracegen", "train", "root=data/estimated", "trainer.max_epochs=1")
    assert "simulated" in run(site / "bin/tracegen", "evaluate")
    (metrics,) = folder.glob("runs/*/metrics.json")
    assert json.loads(metrics.read_text())["data"]["source"] == "simulated"
