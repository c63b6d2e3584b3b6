"""Nsight Compute files that have elapsed cycles and a clock rate in place of durations."""

import subprocess

import pytest
from builders import REPOSITORY
from real_ncu import real_ncu, sample

from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.formulas import DURATION


def cycles(text, name="sm.avg", unit="cycle"):
    return name.replace(".", "__cycles_elapsed.", 1), unit, text


def rate(text, name="sm.avg", unit="Ghz"):
    return cycles(text, f"{name}.per_second", unit)


def csv(rows):
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def details(*launches):
    rows = [(i, "k", *metric) for i, metrics in enumerate(launches) for metric in metrics]
    return csv([("ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"), *rows])


def raw(metrics):
    return csv(zip(("ID", "", 0), ("Kernel Name", "", "k"), *metrics, strict=True))


def transposed(metrics):
    return csv([("ID", 0), ("Function Name", "k"), *((f"{name} [{unit}]", text) for name, unit, text in metrics)])


def console(metrics, indent="    "):
    heading = "  k (8, 1, 1)x(32, 1, 1), Context 1, Stream 7, Device 0, CC 9.0\n"
    return heading + "".join(indent + " ".join(metric) + "\n" for metric in metrics)


def pasted(metrics):
    return console(metrics, indent="")


def test_the_roofline_recipe():
    recording = read_profile(REPOSITORY / "tests/faults/ncu_cycles.csv")
    assert recording.duration_ns.tolist() == [10_000, 3_000]
    assert recording.metrics["dram__bytes.sum"].tolist() == [2**21] * 2


@pytest.mark.parametrize("form", [details, raw, transposed, console, pasted])
@pytest.mark.parametrize(
    "metrics",
    [
        [cycles("14,100"), rate("1,410,000,000", unit="cycle/second")],
        [cycles("14.100"), rate("1,41", unit="cycle/nsecond")],
        [cycles("14100"), rate("1410.00", unit="cycle/usecond")],
        [cycles("14100", "dram.max"), rate("1410000000", "dram.max", "hz")],
        [cycles("14.10", unit="Kcycle"), rate("1,410.00", unit="Mhz")],
        [cycles("1410000", "sm.sum"), rate("141", "sm.sum")],
        [cycles("14100", "gpc.max"), rate("1.41", "gpc.avg")],
        [("DRAM Frequency", "Ghz", "7.37"), ("SM Frequency", "Ghz", "1.41"), ("Elapsed Cycles", "cycle", "14100")],
        [(DURATION, "ns", "n/a"), cycles("14100"), rate("1.41")],
        [(DURATION, "us", "10"), cycles("99"), rate("0.01")],
        # Of several pairs, the most exact one counts.
        [cycles("14200", "sm.max"), cycles("14100"), rate("1.41")],
        [cycles("14140"), rate("1.41"), cycles("9000", "lts.avg"), rate("900.00", "lts.avg", "Mhz")],
        [cycles("14100"), rate("n/a"), cycles("14100", "gpc.max"), rate("1.41", "gpc.max")],
    ],
)
def test_every_form_unit_and_pair(read, form, metrics):
    assert read(form(metrics)).duration_ns.tolist() == [10_000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (raw([cycles("14100"), rate("7.37", "dram.avg")]), f"no kernel durations.*{DURATION}"),
        (raw([cycles("1410000", "sm.sum"), rate("1.41")]), "no kernel durations"),
        (raw([cycles("14100"), rate("141", "sm.sum")]), "no kernel durations"),
        (raw([("Total SM Elapsed Cycles", "cycle", "9"), ("SM Frequency", "Ghz", "1")]), "no kernel durations"),
        (raw([("sm__cycles_active.avg", "cycle", "14100"), rate("1.41")]), "no kernel durations"),
        (raw([cycles("14100"), rate("0.04")]), "0.04 Ghz, which is too rounded.*--print-units base"),
        (raw([cycles("14100"), rate("0.00")]), "too rounded"),
        (raw([cycles("0.01", unit="Mcycle"), rate("1.41")]), "0.01 Mcycle, which is too rounded"),
        (raw([cycles("14100"), rate("1.41", unit="")]), "has no unit"),
        (raw([cycles("14100"), rate("1.41", unit="byte")]), "unknown unit 'byte'"),
        (raw([cycles("14100"), rate("1e400")]), "out of range"),
        (raw([cycles("14100"), rate("fast")]), "not a number"),
        (raw([cycles("14100"), rate("1,410", unit="Mhz")]), "does not settle"),
        (console([cycles("14100"), rate("1.41")])[:-2], "cut short"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_launch_without_a_pair_is_left_out(read):
    pairs = (("n/a", "1.41"), ("0", "0.00"), ("1410", "1.41"))
    recording = read(details(*([cycles(count), rate(speed)] for count, speed in pairs)))
    assert recording.duration_ns.tolist() == [1000]
    assert recording.provenance.details["launches_without_duration"] == 2


def test_cycles_change_nothing_in_a_file_that_has_a_duration(read):
    timed, others = [(DURATION, "ns", "5")], [cycles("14100"), rate("1.41"), rate("fast", "sm.max")]
    identity = read(console(timed)).provenance.identity
    for text in (console(timed) + console(others), console(timed + others)[:-2]):
        recording = read(text)
        assert (recording.duration_ns.tolist(), recording.provenance.identity) == ([5], identity)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["addConstDouble", "transposeCoalesced"])
@pytest.mark.parametrize(
    "flags", ["", "--page raw", "--csv", "--csv --page raw --print-units base", "--print-metric-name label-name"]
)
def test_real_cycles_give_the_real_duration(read, name, flags):
    metrics = "gpc__cycles_elapsed.max,gpc__cycles_elapsed.avg.per_second,dram__cycles_elapsed.avg.per_second"
    command = [real_ncu(), "--import", sample(name), "--metrics", metrics, *flags.split()]
    recording = read(subprocess.check_output(command, text=True))
    assert DURATION not in recording.metrics
    assert recording.duration_ns == pytest.approx(read_profile(sample(name)).duration_ns, rel=0.01)
