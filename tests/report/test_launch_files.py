"""`launches.csv` and `perfetto.json` are written from columns, and must say what the launches say one by one."""

import json
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
from builders import recording
from hypothesis import given
from hypothesis import strategies as st

from tracegen.report.launch_files import write_launches, write_perfetto
from tracegen.system.files import write_csv
from tracegen.traces.launches import COLUMNS, ROWS, Launches, Schedule

TIMES = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)), min_size=1, max_size=12).map(
    lambda pairs: [(start, start + length) for start, length in sorted(pairs)]
)
TEXTS = st.text('=-a%é,"\r\n \udc80', max_size=4)


def labelled(times, seed, name="k", operator=""):
    random, n = np.random.default_rng(seed), len(times)
    l1, l2, sure_of, source, stream, step, phase = random.integers([0, -1, 0, 0, 0, -1, -1], 3, (n, 7)).T
    r = replace(recording(times), names=(name,), name_id=np.zeros(n, int), stream=stream)
    schedule = Schedule(step, phase, np.zeros(0, int))
    return Launches(r, [operator] * len(r.contexts), l1, l2, *random.random((2, n)), sure_of, source, schedule)


@given(TIMES, st.integers(0, 99), TEXTS, TEXTS)
def test_the_table_has_the_rows_as_any_csv_file_would(tmp_path_factory, times, seed, name, operator):
    folder, launches = tmp_path_factory.getbasetemp(), labelled(times, seed, name, operator)
    write_csv(folder / "expected.csv", COLUMNS, launches.rows())
    write_launches(folder / "launches.csv", launches)
    assert (folder / "launches.csv").read_bytes() == (folder / "expected.csv").read_bytes()


@given(TIMES, st.integers(0, 99))
def test_slices_on_a_track_never_overlap_and_the_class_is_that_of_the_latest_kernel(tmp_path_factory, times, seed):
    path, launches = tmp_path_factory.getbasetemp() / "perfetto.json", labelled(times, seed)
    write_perfetto(path, launches, simulated=False)
    events, tracks = json.loads(path.read_text())["traceEvents"], defaultdict(list)
    titles = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    for e in (e for e in events if e["ph"] == "X"):
        start = times[0][0] + round(e["ts"] * 1000)
        tracks[e["tid"]].append((start, start + round(e["dur"] * 1000), e["name"]))
    assert all(a[1] <= b[0] for track in tracks.values() for a, b in pairwise(track))
    latest = {ns: ROWS[row] for pair, row in zip(times, launches.shown, strict=True) for ns in range(*pair)}
    assert {ns: name for start, end, name in tracks.pop(1, []) for ns in range(start, end)} == latest
    kernels = [(titles[tid], start, end) for tid, track in tracks.items() for start, end, _ in track]
    streams = launches.recording.stream
    assert sorted(kernels) == sorted((f"stream {stream}", *pair) for stream, pair in zip(streams, times, strict=True))
