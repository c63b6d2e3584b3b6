"""Hydra's flags, and the refusal of keys that nothing reads."""

import sys

import pytest
import yaml
from builders import documented_files


@pytest.fixture(autouse=True)
def _own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def config(tracegen, *words):
    return yaml.safe_load(tracegen(*words).out)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train fit.learning_rat=1", "did you mean fit.learning_rate?"),
        ("train +learning_rate=1", "did you mean fit.learning_rate?"),
        ("train ++fit.patiense=1", "did you mean fit.patience?"),
        ("train modle=gru", "did you mean model?"),
        ("train +trainer.precison=16", "did you mean trainer.precision?"),
        ("train +trainer.logger=false", "logger=NAME"),
        ("train +model._target_=no.such.Net", "cannot find the module no.such"),
        ("train model=gru +model.dilations=[1]", "takes width, layers, reach"),
        ("train +logger.csv.nam=x", "did you mean logger.csv.name?"),
        ("train +callbacks.x=1", "no _target_"),
        ("train +data.source=x", "data.source is not a setting"),
        ("train data.name=mine", "choose from default"),
        ("train logger=null", "choose from csv, none"),
        ("train ~seed", "has no seed"),
        ("train --config-dir nowhere", "no such folder"),
        ("train --config-name mine", "--config-dir"),
        ("train --cfg +sed=1", "did you mean seed?"),
        ("benchmark logger=tensorboard", "logs none"),
        ("evaluate +parts=val", "did you mean part?"),
        ("list +kernel.dtypes=[fp32]", "kernel=NAME"),
        ("list kernel=ops +kernel.dtype=[fp32]", "did you mean kernel.dtypes?"),
        ("list kernel=gather +kernel.sweep.thread=[64]", "did you mean kernel.sweep.threads?"),
        ("list kernel=ops kernel.module=json", "no function workloads"),
    ],
)
def test_a_key_that_nothing_reads_is_refused_before_any_work(tracegen, tmp_path, command, cause):
    message = tracegen(*command.split(), status=2).err
    assert cause in message and message.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_cfg_prints_the_config_and_runs_nothing(tracegen, tmp_path):
    assert config(tracegen, "train", "--cfg", "+trainer.precision=32")["trainer"]["precision"] == 32
    assert config(tracegen, "train", "out=x", "--cfg", "job", "--resolve")["logger"]["csv"]["save_dir"] == "x"
    assert list(config(tracegen, "capture", "--cfg=hydra")) == ["hydra"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("model", "width"), [("default", 128), ("dilated", 128), ("gru", 64)])
@pytest.mark.parametrize("experiment", ["launch_classifier", "extended"])
def test_an_experiment_sizes_only_the_architecture_that_it_was_tuned_for(tracegen, tmp_path, experiment, model, width):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/extended.yaml").write_text("# @package _global_\ndefaults: [launch_classifier]")
    chosen = config(tracegen, "train", "--cfg", "-cd", ".", f"experiment={experiment}", f"model={model}")["model"]
    assert (chosen["width"], "members" in chosen) == (width, model != "gru")


def test_the_size_in_a_users_experiment_wins_over_that_of_the_one_it_extends(tracegen, tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\ndefaults: [launch_classifier, _self_]\nmodel: {width: 32, dilations: [1, 2]}"
    (tmp_path / "experiment/mine.yaml").write_text(text)
    chosen = config(tracegen, "train", "--cfg", "-cd", ".", "experiment=mine")["model"]
    assert (chosen["width"], chosen["dilations"], chosen["members"]) == (32, [1, 2], 4)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("experiment/mine", "# @package _global_\nfit: {ballance: 1}", "did you mean fit.balance?"),
        ("experiment/mine", "seed: 1", "@package _global_"),
        ("experiment/mine", "fit: [", "not valid YAML"),
        ("model/gru", "width: 1", "rename it"),
    ],
)
def test_a_users_file_is_checked_too(tracegen, tmp_path, name, text, cause):
    path = tmp_path / "it's, [my] ${conf}" / f"{name}.yaml"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    assert cause in tracegen("train", "--config-dir", path.parents[1], name.replace("/", "="), status=2).err


def test_a_workload_outside_the_package_is_listed_with_its_settings(tracegen, tmp_path):
    documented_files("workloads.md", tmp_path)
    words = ("list", "--config-dir", "conf", "kernel=swiglu")
    assert "11008" in tracegen(*words, "--help").out
    assert tracegen(*words, "kernel.widths=[7]").out.split()[0] == "swiglu/w7"
    del sys.modules["swiglu"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[Workload('m', 'v', group, None, 'matmul_gemm') for group in 'ab']", "give each its own variant"),
        ("Workload('m', 'v', 'g', None)", "yield Workload objects"),
        ("[Workload('m', 'v', 'g', lambda device: print)]", "return Program"),
        ("[Workload('m', 'v', 'g', lambda device: Program(1))]", "give it a function"),
    ],
)
def test_a_mistake_in_a_users_workload_is_named(tracegen, tmp_path, body, cause):
    (tmp_path / "mistaken.py").write_text(f"from tracegen import Program, Workload\nworkloads = lambda: {body}")
    message = tracegen("list", "+kernel.module=mistaken", status=2).err
    del sys.modules["mistaken"]
    assert cause in message
