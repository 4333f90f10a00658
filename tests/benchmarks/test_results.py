import math

from benchmarks.results import Build, Failed, Result, Timed, merge_result, read_results
from benchmarks.rows import Row
from benchmarks.table import markdown


def result(batch=1, gpu="H100", milliseconds=1.0, **peers):
    build, own = Build(61.24, 5.0, 57, 3 << 20, 0.4), Timed(milliseconds, 0.01, 1e-3, 4 << 20)
    return Result(Row("vit_b16", batch), gpu, "2026-01-02", {"torch": "2.11"}, build, own, peers)


def test_merging_replaces_the_same_row_on_the_same_gpu_and_nothing_else(tmp_path):
    path = tmp_path / "results.json"
    kept = [result(16, eager=Failed("no")), result(128, eager=Timed(2.0, 0.0, math.inf)), result(2, "H200")]
    newer = result(2, milliseconds=0.5)
    for each in (result(2), *reversed(kept), newer):
        merge_result(path, each)

    assert read_results(path) == (newer, *kept)


def test_the_fastest_peer_counts_even_if_inaccurate():
    mixed = result(eager=Timed(3.0, 0.0, 1e-3), compiled=Timed(2.0, 0.0, 0.5), other=Failed("no"))

    assert mixed.speedup == 2.0
    assert "compiled is inaccurate (5.0e-01)" in markdown([mixed])
    assert result(eager=Failed("no")).speedup is None


def test_table():
    rows = [result(1, eager=Timed(1.5, 0.002, 1e-3, 7 << 20)), result(8, compiled=Failed("a | b\n<c> __d__"))]
    lines = markdown(rows).splitlines()

    assert lines[0].startswith("| Model | Batch | camshaft, ms | eager, ms | compiled, ms | Speed-up |")
    assert lines[2] == "| vit_b16 | 1 | 1.000 (1.0%) | 1.500 (0.2%) |  | 1.50x | 2.5x | H100 | 2026-01-02 |"
    assert lines[3] == "| vit_b16 | 8 | 1.000 (1.0%) |  | failed |  | 2.5x | H100 | 2026-01-02 |"
    assert lines[7] == "| vit_b16 | 1 | 1.0e-03 | 57 | 4 | 7 | 61.2 | 5.0 | H100, torch 2.11 |"
    assert lines[-1] == r"- vit_b16:8 on H100: compiled failed. a \| b \<c> \__d_\_"
