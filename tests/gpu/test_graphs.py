"""Recording the capture of a CUDA graph, as the docs show it."""

import pytest

from tracegen import predict

pytestmark = [pytest.mark.gpu, pytest.mark.holds_gpu]


def test_a_replay_gets_the_operators_of_its_capture(tmp_path):
    import torch
    from torch.profiler import ProfilerActivity, profile

    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 128)).cuda()
    x, activities = torch.ones(64, 256, device="cuda"), [ProfilerActivity.CPU, ProfilerActivity.CUDA]

    @torch.no_grad()
    def step():
        model(x)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with profile(activities=activities, record_shapes=True, with_stack=True) as profiler:
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()
    profiler.export_chrome_trace(str(tmp_path / "capture.json.gz"))

    with profile(activities=activities) as profiler:
        for _ in range(32):  # CUPTI 12.6 to 13.0 can lose the first kernels of a second profile
            x.neg_()
        torch.cuda.synchronize()
        for _ in range(3):
            graph.replay()
        torch.cuda.synchronize()
    profiler.export_chrome_trace(str(tmp_path / "replays.json.gz"))

    summary = predict(tmp_path / "replays.json.gz", capture=tmp_path / "capture.json.gz").summary
    assert summary["data"]["graph_replays"] == {"count": 3, "paired": 3, "unpaired": {}}
    products = [row for row in summary["operators"] if row["operator"] == "aten::addmm"]
    assert sum(row["calls"] for row in products) == 6
    assert sum(row["flops"] for row in products) == 3 * 2 * 64 * (256 * 512 + 512 * 128)
    assert "Linear" in {module["name"] for module in summary["modules"]}
