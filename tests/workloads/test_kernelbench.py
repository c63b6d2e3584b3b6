import io
import json
import os
import sys
import tarfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import pytest
import torch

from tracegen.labels.taxonomy import L2
from tracegen.simulation.describe import describe
from tracegen.system.errors import InputError
from tracegen.workloads.kernelbench import download, workloads
from tracegen.workloads.kernelbench.classes import CLASSES
from tracegen.workloads.kernelbench.download import SHA256

CPU = torch.device("cpu")


def problem(forward="torch.relu(x)", top="", init="pass", inputs="[torch.rand(4, 8)]"):
    return f"""import torch
{top}
class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        {init}
    def forward(self, x, *rest):
        return {forward}
def get_inputs():
    return {inputs}
def get_init_inputs():
    return [8]
"""


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding=encoding)
    return path


def variant(tmp_path, text, dtype="bf16", seed=42):
    return list(workloads(write(tmp_path / "mine.py", text), dtypes=dtype, seeds=seed))[1]


def names(source, **settings):
    return [workload.variant for workload in workloads(source, dtypes=[], **settings)]


def test_a_checkout_has_kernelsights_names_and_is_labelled_by_title(tmp_path):
    for name in ("level1/7_GELU_", "level1/19_New", "level2/35_GELU", "level3/1_MLP"):
        write(tmp_path / "KernelBench" / f"{name}.py", problem())
    found = {workload.variant: workload for workload in workloads(str(tmp_path))}
    assert len(found) == 21
    assert found["L1_P7/dt-bf16_s123"].group == found["L1_P7"].group == "kernelbench:L1_P7"
    classes = [describe(found[name])["dominant_l2"] for name in ("L1_P7", "L1_P19", "L2_P35")]
    assert classes == ["activation_gelu", "activation_relu", "activation_relu"]
    assert names(tmp_path, levels=3) == names(tmp_path / "KernelBench/level3") == ["L3_P1"]
    assert set(CLASSES.values()) <= set(L2)


def test_files_with_one_name_or_number_are_all_kept(tmp_path):
    for name, forward in {"a/net": "x + 1", "b/net": "x + 2", "c/net": "x + 2", "é =,<b>": "x"}.items():
        write(tmp_path / "own" / f"{name}.py", problem(forward))
    assert sorted(name[:-9] for name in names(tmp_path / "own")) == ["b", "net", "net"]
    assert names(tmp_path / "own/a/net.py") != names(tmp_path / "own/b/net.py")
    write(tmp_path / "level1/1_A.py", problem())
    write(tmp_path / "level1/1_B.py", problem())
    assert len(set(names(tmp_path / "level1"))) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encoding_and_line_ends_change_nothing(tmp_path, encoding):
    [odd] = workloads(write(tmp_path / "a/net.py", problem().replace("\n", "\r\n"), encoding), dtypes=[])
    assert [odd.variant] == names(write(tmp_path / "b/net.py", problem()))
    assert odd.build(CPU).run().shape == (4, 8)


def test_code_runs_only_in_build_and_leaves_nothing_behind(tmp_path, capsys):
    for value in (1, 2):
        folder = tmp_path / str(value)
        write(folder / "near.py", f"VALUE = {value}")
        workload = variant(folder, problem("near.VALUE", top="import near; print('ran')"))
        assert capsys.readouterr() == ("", "")
        assert cloudpickle.loads(cloudpickle.dumps(workload)).build(CPU).run() == value
        assert capsys.readouterr() == ("", "ran\n")
        assert str(folder) not in sys.path
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_floats_take_the_dtype_and_integers_stay(tmp_path, device):
    text = problem(
        "self.layer(x), G, self.plain, rest[0], SEEN, rest[1]",
        top="G = torch.ones(8, dtype=torch.float32); SEEN = [torch.rand(2)]",
        init="self.layer = torch.nn.Linear(width, 2); self.plain = torch.ones(2).float()",
        inputs="[torch.rand(4, 8), torch.ones(2).float(), torch.arange(3)]",
    )
    program = variant(tmp_path, text).build(torch.device(device))
    *floats, [made], integers = program.run()
    assert {(t.dtype, t.device.type, t.requires_grad) for t in [*floats, made]} == {(torch.bfloat16, device, False)}
    assert integers.dtype == torch.int64
    assert torch.get_default_dtype() == torch.float32
    alive = weakref.ref(made)
    del program, made
    assert alive() is None


def test_the_seed_decides_the_inputs(tmp_path):
    first, again, other = (variant(tmp_path, problem(), seed=seed).build(CPU).run() for seed in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)


def test_an_in_place_model_stays_finite(tmp_path):
    run = variant(tmp_path, problem("x.mul_(1000)"), "fp16").build(CPU).run
    assert all(run().isfinite().all() for _ in range(10))


def test_a_constructor_may_read_values(tmp_path):
    text = problem(init="self.rate = torch.linspace(0, 1, 3)[1].item()")
    assert describe(variant(tmp_path, text))["dominant_l2"] == "activation_relu"


def test_broken_files_are_skipped_and_the_listing_goes_on(tmp_path, tracegen):
    broken = {
        "is not valid Python": "def (",
        "lacks Model, get_inputs, get_init_inputs": "",
        "lacks Model": "from math import *",
        "line 2: ModuleNotFoundError": problem(top="import absent_package"),
        "SystemExit": problem(top="raise SystemExit(3)"),
        "return a list": problem(inputs="torch.rand(2)"),
        "line 8: RuntimeError": problem("x @ x"),
    }
    for i, text in enumerate([*broken.values(), problem(top="print('hello')")]):
        write(tmp_path / f"own/p{i}.py", text)
    printed = tracegen("list", "kernel=kernelbench", "source=own", "kernel.dtypes=[]", "format=jsonl")
    *bad, good = map(json.loads, printed.out.splitlines())
    assert all(reason in row["skip"] for reason, row in zip(broken, bad, strict=True))
    assert good["dominant_l2"] == "activation_relu"


@pytest.mark.parametrize("settings", [{"levels": [4]}, {"levels": []}, {"dtypes": ["fp8"]}, {"seeds": ["a"]}])
def test_bad_settings_are_refused(tmp_path, settings):
    write(tmp_path / "level1/1_ReLU.py", problem())
    with pytest.raises(InputError, match=next(iter(settings))):
        list(workloads(tmp_path, **{"levels": 1, **settings}))


@pytest.mark.parametrize("name", ["", "absent"])
def test_a_source_without_problems_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="set source="):
        names(tmp_path / name)


def archive(*files, text=None):
    content = (text or problem()).encode()
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        for name in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo("top/KernelBench/level1/2_Link.py")
        link.type, link.linkname = tarfile.SYMTYPE, "1_ReLU.py"
        tar.addfile(link)
    return stream.getvalue()


GOOD = "top/KernelBench/level1/1_ReLU.py"


@pytest.fixture
def server(tmp_path, monkeypatch):
    state = SimpleNamespace(body=archive(GOOD), requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(download, "URL", f"http://127.0.0.1:{http.server_port}/archive.tar.gz")
        write(tmp_path / GOOD, problem())
        monkeypatch.setattr(download, "SHA256", download.checksum(tmp_path / "top"))
        (tmp_path / GOOD).unlink()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("TRACEGEN_CACHE", str(tmp_path / "cache"))
        state.stop = lambda: (http.shutdown(), http.server_close())
        yield state
        http.shutdown()


def test_the_download_happens_once_and_takes_only_problems(tmp_path, server):
    server.body = archive(GOOD, "top/../../../out.py", f"{tmp_path}/absolute.py", "top/setup.py")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: names(None, levels=1), range(3))) == [["L1_P1"]] * 3
    assert server.requests == 1
    assert [path.name for path in tmp_path.rglob("*.py")] == ["1_ReLU.py"]


BAD = {
    "empty": b"",
    "page": b"<html>",
    "cut": archive(GOOD)[:150],
    "bare": archive(),
    "changed": archive(GOOD, text=problem("x")),
    "renamed": archive(GOOD.replace("1_", "2_")),
    "added": archive(GOOD, GOOD.replace("1_", "3_")),
}


@pytest.mark.parametrize("body", BAD.values(), ids=BAD)
def test_a_bad_download_leaves_nothing_and_is_tried_again(tmp_path, server, body):
    server.body = body
    with pytest.raises(InputError, match="pass source="):
        names(None, levels=1)
    assert not [path for path in (tmp_path / "cache/kernelbench").iterdir() if path.suffix != ".lock"]
    server.body = archive(GOOD)
    assert names(None, levels=1) == ["L1_P1"]


def test_a_download_that_lacks_only_its_gzip_trailer_has_the_right_files(server):
    server.body = archive(GOOD)[:-6]
    assert names(None, levels=1) == ["L1_P1"]


@pytest.mark.parametrize("file", ["1_ReLU.py", "2_New.py"])
def test_a_changed_cache_is_refused_and_not_run(tmp_path, server, tracegen, file):
    cache = tmp_path / "cache/kernelbench" / download.COMMIT
    write(cache / "KernelBench/level1/1_ReLU.py", problem())
    assert names(None, levels=1) == ["L1_P1"] and server.requests == 0
    write(cache / "KernelBench/level1" / file, problem(top="open('ran', 'w').close()"))
    assert "remove the folder" in tracegen("list", "kernel=kernelbench", "kernel.levels=1", status=2).err
    assert not Path("ran").exists()


@pytest.mark.skipif("KERNELBENCH" not in os.environ, reason="KERNELBENCH names no checkout")
def test_a_real_checkout_has_the_pinned_checksum(server, monkeypatch):
    monkeypatch.setattr(download, "SHA256", SHA256)
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as tar:
        tar.add(os.environ["KERNELBENCH"], "top")
    server.body = stream.getvalue()
    assert len(names(None)) == 200


@pytest.mark.parametrize("limit", [100, 600], ids=["archive", "content"])
def test_an_oversized_download_is_refused(server, monkeypatch, limit):
    monkeypatch.setattr(download, "_MAX_BYTES", limit)
    with pytest.raises(InputError, match="exceeds"):
        names(None)


def test_offline_says_what_to_download(server, tracegen):
    server.stop()
    [line] = tracegen("list", "kernel=kernelbench", status=2).err.splitlines()
    assert download.URL in line
    assert "source=" in line


@pytest.fixture
def published(request):
    split = os.environ.get("KERNELSIGHT_TEST") or request.getfixturevalue("shared") / "kernelsight/test.json"
    traces = json.loads(Path(split).read_text())["traces"]
    return {trace["path"]: trace for trace in traces if trace["motif"] == "kernelbench"}


def path_of(workload):
    return f"kernels/kernelbench/_out/{workload.variant}/input/tensor_input.npz"


def test_kernelsights_paths_and_classes_need_no_checkout(tmp_path, published):
    for number in range(1, 101):
        write(tmp_path / f"level1/{number}_A.py", "")
        write(tmp_path / f"level2/{number}_A.py", "")
    assert published.keys() <= set(map(path_of, workloads(tmp_path)))
    assert {trace["dominant_l2"] for path, trace in published.items() if "/L1_" in path} <= set(CLASSES.values())


# Our dominant class and KernelSight's, where they differ.
OTHER_DOMINANT = {
    "L2_P57": ("mul", "conv2d_standard"),  # four elementwise kernels take 63%, the convolution 22%
    "L2_P82": ("scalar_multiplication", "conv2d_standard"),  # two elementwise kernels take 38%, the convolution 30%
    "L2_P92": ("logsumexp", "conv2d_standard"),  # logsumexp takes 32%, the convolution 16%
    "L2_P100": ("div", "convtranspose3d"),  # clamp and division take 53%, the convolution 47%
}
# The classes that only we list, and those that only KernelSight does.
OTHER_LISTS = {
    "L2_P18": ("mean, logsumexp", ""),  # both run; the name's AvgPool is torch.mean
    "L2_P37": ("sigmoid, bias_add, mul", "swish, sum"),  # Swish is written sigmoid(x) * x, and Sum adds a bias
    "L2_P54": ("scaling", "mul"),  # the factor is one value per channel
    "L2_P57": ("add, clamp, div, mul", "hardswish"),  # it is written x * clamp((x + 3) / 6, 0, 1)
    "L2_P64": ("gelu, logsumexp", ""),  # both run
    "L2_P82": ("scalar_multiplication, max_pool", "scaling, max"),  # the factor is a Python number, and Max is a pool
    "L2_P92": ("hardswish, add", "residual_add"),  # HardSwish runs, and no argument shows a skip connection
    "L2_P100": ("", "min"),  # the name's Min is the bound of clamp
}


def short(classes):
    return ", ".join(name.split("_", 1)[1] for name in sorted(classes))


@pytest.mark.skipif("KERNELBENCH" not in os.environ, reason="KERNELBENCH names no checkout")
def test_a_real_checkout_agrees_with_kernelsight_but_for_known_reasons(published):
    found = {path_of(workload): workload for workload in workloads(os.environ["KERNELBENCH"])}
    assert len(found) == 1400
    assert all(workload.declared for path, workload in found.items() if "/L1_" in path)
    for path, trace in published.items():
        row = describe(found[path])
        ours, theirs = set(row["l2_labels"]), set(trace["l2_labels"])
        if found[path].declared:
            assert (row["dominant_l2"], ours) == (trace["dominant_l2"], theirs)
        elif ours != theirs:
            assert OTHER_LISTS[row["variant"]] == (short(ours - theirs), short(theirs - ours))
        if row["dominant_l2"] != trace["dominant_l2"]:
            assert OTHER_DOMINANT[row["variant"]] == (short([row["dominant_l2"]]), short([trace["dominant_l2"]]))
