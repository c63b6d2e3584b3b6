"""What `predict` leaves out to start quickly, and that leaving it out changes nothing."""

import json

import pytest
from builders import kineto_events, run_python, write_profile

from tracegen.api.composing import compose
from tracegen.api.settings import plain_settings
from tracegen.cli import arguments
from tracegen.cli.main import COMMANDS
from tracegen.system.console import print_table
from tracegen.system.errors import InputError

PLAIN = [
    "labels=model", "labels=nothing", "labels=null", "labels=true", "step=0", "step=12", "max_bytes=many", "out=null",
    "out=12", "out=a b/[c],{d}=é*#: ", "out=~/x", "ckpt=runs/a/model.ckpt", "rules=r.yaml",
]  # fmt: skip
OTHERS = [
    "step=007", "step=-1", "step=1_000", "step=1e3", "step=inf", "step=nan", "step=Null", "step=1,2", "step=",
    "step=3\n", "labels=[a]", "labels=${out}", "architecture=my.Net", "out=", "out=???", "out=${a}", "out=a\\", "out='",
    "+out=x", "++step=1", "~out", "~step=null", "stepp=1", "hydra.verbose=true", "model=gru", "step=\u0661",
]  # fmt: skip


def outcome(command, words):
    """What the command is run with, as text so that 1 differs from True, or else the refusal."""
    calls = []
    try:
        arguments.run_command(command, calls.append, words)
    except InputError as error:
        return str(error)
    return repr([(call.settings, call.files, call.argv, sorted(call.given), call.command, call.job) for call in calls])


@pytest.mark.parametrize("word", PLAIN + OTHERS)
def test_settings_are_those_of_hydra(word, monkeypatch):
    assert (plain_settings("predict", [word]) is not None) == (word in PLAIN)
    words = ["a.json", "step=5", word, "b.json"]
    without = outcome("predict", words)
    monkeypatch.setattr(arguments, "plain_settings", lambda *_: None)
    assert without == outcome("predict", words)


def test_defaults_are_those_of_hydra():
    flat = {command: settings for command in COMMANDS if (settings := plain_settings(command, [])) is not None}
    assert ("predict" in flat, "train" in flat) == (True, False)
    assert repr(flat) == repr({command: compose(command) for command in flat})


@pytest.mark.parametrize(
    "call",
    [
        "from tracegen.cli.main import main; assert not main(); summary = json.load(open('o/summary.json'))",
        "import tracegen; summary = tracegen.predict('p.json').summary",
    ],
    ids=["command", "python"],
)
def test_predict_asks_the_model_without_importing_pytorch_or_hydra(tmp_path, call):
    write_profile(tmp_path / "p.json", kineto_events([("k", 100, 5, None)]))
    script = f"import json, sys; {call}; print(json.dumps([summary['sources']['model'], list(sys.modules)]))"
    result = run_python("-c", script, "predict", "p.json", "out=o", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    by_model, modules = json.loads(result.stdout.splitlines()[-1])
    assert by_model["launches"] == 1
    assert not {"torch", "hydra", "omegaconf", "yaml", "matplotlib", "sklearn", "rich"} & set(modules)


def test_a_table_is_laid_out_alike_with_and_without_rich(capsys):
    print_table(["name", "kind", "time"], [["a long name", "x", "1.50 µs"], ["b", "[bold]", "2 ms"]], 2)
    plain = capsys.readouterr().out
    print_table(["name", "kind", "time"], [["a long näme", "x", "1.50 µs"], ["b", "[bold]", "2 ms"]], 2)
    assert capsys.readouterr().out.replace("ä", "a") == plain
    assert plain.splitlines()[-1] == "b             [bold]      2 ms"
