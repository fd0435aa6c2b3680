"""`cogo bench`. Its arithmetic is checked against a clock that the test controls."""

import itertools
import json

import pytest
from PIL import Image

import cogo_runtime
from cogo_runtime import CogoError
from cogo_runtime.benchmark import ceiling, clock
from cogo_runtime.models.classifier import adopt_module
from support import CPU, tiny_vit
from tints import write_tint_target


@pytest.fixture(autouse=True)
def small_products(monkeypatch):
    monkeypatch.setitem(ceiling._SHAPES, "cpu", [(10, 50, 100)])


@pytest.fixture
def ticking(monkeypatch):
    """Every timed call takes a second."""
    monkeypatch.setattr(clock, "perf_counter", itertools.count().__next__)


def test_a_pass_is_counted_as_its_products():
    tokens, width, depth = 17, 32, 3
    linear = 2 * 12 * tokens * width**2 * depth - 2 * 9 * (tokens - 1) * width**2
    patches, head = 2 * (tokens - 1) * 192 * width, 2 * width * 10
    attention = 4 * tokens**2 * width * depth
    expected = 2 * (linear + patches + head) + 3 * attention
    assert ceiling.pass_gflop([adopt_module(tiny_vit(), "tiny")], CPU) == expected / 1e9


def test_an_attacks_figures_follow_from_the_clock(ticking):
    options = {"only": "attack", "precision": "fp32", "device": "cpu", "seconds": 0}
    result = cogo_runtime.bench(tiny_vit(), "cogo:samples=400", repeats=1, **options)
    (row,) = result.attacks
    assert row.ms_per_pass.median == 1000 / 400
    assert row.images_per_second == 0.1
    assert result.ceilings_gflops == {"fp32": 1e-4}
    assert row.share_of_ceiling == pytest.approx(400 * row.gflop_per_pass / 1e-4)
    assert (result.scoring, result.pipeline) == ([], None)


@pytest.mark.parametrize(("seconds", "p99"), [(0, None), (150, 1000)])
def test_a_percentile_needs_a_hundred_calls(ticking, tmp_path, seconds, p99):
    options = {"only": "scoring", "batch_size": 4, "seconds": seconds, "device": "cpu"}
    (row,) = cogo_runtime.bench(targets=write_tint_target(tmp_path), **options).scoring
    assert (row.images_per_second.median, row.median_ms, row.p99_ms) == (4, 1000, p99)


def test_the_command_times_everything_and_writes_its_files(
    cogo, surrogate_folder, target_folder, tmp_path
):
    done = cogo(
        *("bench", "--surrogate", surrogate_folder, "--target", target_folder, "--device", "cpu"),
        *("--attack", "mim", "--attack", "tgr", "--seconds", 0, "--repeats", 2, "--out", tmp_path),
    )
    assert done.status == 0, done.err
    result = json.loads((tmp_path / "bench.json").read_text())
    assert [row["attack"] for row in result["attacks"]] == ["mim", "tgr"]
    kinds = [("torch", "fp32"), *(("onnxruntime", each) for each in ("fp32", "fp16", "int8"))]
    assert [(row["backend"], row["precision"], row["batch_size"]) for row in result["scoring"]] == [
        (*kind, batch) for kind in kinds for batch in (1, 32)
    ]
    stages = result["pipeline"]["stage_seconds"]
    assert list(stages) == ["loading and checks", "attacking", "scoring", "report"]
    assert min(stages.values()) > 0
    assert min(row["peak_megabytes"] for row in result["attacks"]) > 100
    assert Image.open(tmp_path / "bench.png").width == 1500


def test_random_weights_need_no_download(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    options = {"only": "attack", "seconds": 0, "repeats": 1, "random_weights": True}
    result = cogo_runtime.bench("test_vit", "mim", "test_resnet", **options)
    assert "weights are random" in str(result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attacks": "noise"}, "no gradient pass"),
        ({"precision": "int4"}, "not supported"),
        ({"only": "all"}, "'attack', 'scoring' or 'pipeline'"),
        ({"backend": "torch", "target_precision": "int8"}, "in fp32"),
        ({"backend": "tensorrt", "device": "cpu"}, "TensorRT"),
    ],
)
def test_a_mistake_is_refused_before_any_timing(options, cause):
    with pytest.raises(CogoError, match=cause):
        cogo_runtime.bench(**options)
