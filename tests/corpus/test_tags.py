from pathlib import Path

from tracegen.corpus.export import tag_traces
from tracegen.corpus.index import Entry
from tracegen.corpus.layout import Location
from tracegen.corpus.splits import Split
from tracegen.labels.taxonomy import UNLABELLED, label_named


def test_each_tag_holds_what_its_definition_says():
    launch_ns = {}

    def trace(name, launches, ns, label="matmul", group=None, classes=()):
        label = label_named(label) if label else UNLABELLED
        entry = Entry(Location(Path(), "m", name), group or name, label, n_kernels=launches, l1_labels=classes)
        launch_ns[entry.path] = ns
        return entry

    parts = {
        "train": [trace("small", 10, 100), trace("large", 20, 200, classes=("matmul", "conv"))],
        "val": [trace("between", 20, 150), trace("slow", 15, 401), trace("seen", 15, 900, group="small")],
        "test": [
            trace("long", 41, 150),
            trace("both", 4, 49),
            trace("near", 5, 400),
            trace("new class", 15, 150, "conv"),
            trace("untimed", 15, None),
            trace("no launches", 0, None),
            trace("unlabelled", 1, 1, None),
        ],
    }
    split = Split(parts, None)
    assert {name: [e.location.variant for e in own] for name, own in tag_traces(split, launch_ns).items()} == {
        "iid": ["between", "seen", "near", "untimed", "no launches"],
        "param_ood": ["slow", "both", "new class"],
        "length_ood": ["long", "both"],
        "composed": ["large"],
    }
    assert repr(split) == "Split(train=2, val=3, test=7, rule=None)"
    assert repr(parts["val"][0]) == "Entry('m/between', group='between', matmul, measured)"
