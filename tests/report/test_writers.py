"""Each writer leaves its files."""

from builders import kineto_events, write_profile

from tracegen.report.benchmark import write_benchmark


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_the_files_of_a_prediction(tracegen, tmp_path):
    profiles = [write_profile(tmp_path / name, kineto_events([("k", 100, 10, "aten::relu")])) for name in "pq"]
    tracegen("predict", *profiles, "out=o")
    assert names(tmp_path / "o/p") == {"launches.csv", "operators.csv", "perfetto.json", "summary.json", "report.html"}
    assert names(tmp_path / "o") >= {"comparison.csv", "comparison.html"}


def test_the_files_of_a_benchmark(tmp_path):
    measures = [f"{unit}.{level}.macro_f1" for unit in ("trace", "step") for level in ("l1", "l2")]
    scores = {measure: {"value": 0.5, "low": None, "high": None} for measure in measures}
    counts = {"n_traces": 2, "n_groups": 2}
    basis = counts | {"classes": ["a", "b"], "untested": [], "no_score": None}
    bases = {measure.removesuffix(".macro_f1"): basis for measure in measures}
    result = {
        "data": {"source": "simulated", "n_traces": 2, "method": "a split", "folds": 1},
        "slices": {"all": {**counts, "leaks": False, "basis": bases, "models": {"tracegen": scores}}},
        "speed": {"tracegen": {"training_s": 1.0, "traces_per_s": 2.0}},
        "model": {"steps": "bins"},
        "cores": 1,
    }
    write_benchmark(tmp_path / "b", result)
    assert names(tmp_path / "b") == {"benchmark.json", "benchmark.csv", "benchmark.png"}
