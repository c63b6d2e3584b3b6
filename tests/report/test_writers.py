"""The report writers take a path as a `str` too."""

from builders import kineto_events, write_profile

from tracegen.analysis.inputs import read_input
from tracegen.analysis.predict import predict
from tracegen.report.benchmark import write_benchmark
from tracegen.report.comparison import write_comparison
from tracegen.report.page import write_page
from tracegen.report.perfetto import write_perfetto
from tracegen.report.prediction import write_prediction


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_the_files_of_a_prediction(tmp_path):
    profile = str(write_profile(tmp_path / "p.json", kineto_events([("k", 100, 10, "aten::relu")])))
    assert len(read_input(profile, 1 << 20, 1 << 20).recording) == 1
    result, out = predict(profile), tmp_path / "out"
    assert write_prediction(str(out / "p"), result.launches, result.summary) == out / "p/report.html"
    assert names(out / "p") >= {"launches.csv", "perfetto.json", "summary.json", "report.html"}
    assert write_comparison(str(out), {"p": result.summary}) == out / "comparison.html"
    write_perfetto(str(out / "own.json"), result.launches, False)
    write_page(str(out / "own.html"), "base.html")
    assert names(out) >= {"comparison.csv", "comparison.html", "own.json", "own.html"}


def test_the_files_of_a_benchmark(tmp_path):
    measures = [f"{unit}.{level}.macro_f1" for unit in ("trace", "step") for level in ("l1", "l2")]
    scores = {measure: {"value": 0.5, "low": None, "high": None} for measure in measures}
    result = {
        "data": {"source": "simulated", "n_traces": 2, "method": "a split", "folds": 1},
        "slices": {"all": {"n_traces": 2, "n_groups": 2, "models": {"tracegen": scores}}},
        "speed": {"tracegen": {"training_s": 1.0, "traces_per_s": 2.0}},
        "model": {"steps": "bins"},
        "cores": 1,
    }
    write_benchmark(str(tmp_path / "b"), result)
    assert names(tmp_path / "b") == {"benchmark.json", "benchmark.csv", "benchmark.png"}
