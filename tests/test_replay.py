"""`cogo bundle`, cogo-replay, and the way back into the run."""

import csv
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import cogo_runtime
from cogo_engine.errors import CogoError
from scripted_runs import ScriptedRun
from support import CLASSES, ROOT

NAMES = ["=a.png", 'b "c", d.png', "e\nf.png", "sub/é.png", "x.png", "y.png", "z.png"]
SIZE = 16
STATISTICS = "mean = [0.4, 0.5, 0.6]\nstd = [0.2, 0.3, 0.25]\n"


@pytest.fixture(scope="session")
def replay():
    """With COGO_REPLAY set, as in CI, a missing program is a failure."""
    program = os.environ.get("COGO_REPLAY") or shutil.which("cogo-replay", path=ROOT / "build")
    if not program:
        pytest.skip("cogo-replay is not built: see docs/replay.md, or set COGO_REPLAY")
    program = Path(program).absolute()

    def run(*options, model="m.onnx", bundle="bundle", out="p.csv"):
        command = [program, model, bundle, "--out", out, *options]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_run(tmp_path / "run")


def make_run(root, attacks=("mim", "cogo")):
    """Each attack's pixels depend on its position."""
    run = ScriptedRun(root, len(NAMES), names=NAMES, size=SIZE, shard=4)
    run.manifest.data.label_file = None
    for attack in attacks:
        run.attack(attack, {}, levels=40)
    run.report()
    return run


def save_model(
    settings=STATISTICS,
    shape=("N", 3, SIZE, SIZE),
    takes=TensorProto.FLOAT,
    gives=TensorProto.FLOAT,
    bias=(0,) * CLASSES,
    clip=(-1e4, 1e4),
    seed=0,
    external=False,
):
    """A linear classifier, m.onnx with its m.toml. Another output comes before its scores."""
    weights = np.random.default_rng(seed).normal(size=(np.prod(shape[1:]), len(bias)))
    weights = (weights - weights.mean(0)) / (50 if takes == TensorProto.UINT8 else 1)
    constants = {"weights": weights, "bias": bias, "low": clip[0], "high": clip[1]}
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["images"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("Flatten", ["floats"], ["features"]),
            helper.make_node("MatMul", ["features", "weights"], ["products"]),
            helper.make_node("Clip", ["products", "low", "high"], ["clipped"]),
            helper.make_node("Add", ["clipped", "bias"], ["sums"]),
            helper.make_node("Cast", ["sums"], ["scores"], to=gives),
        ],
        "linear",
        [helper.make_tensor_value_info("images", takes, shape)],
        [
            helper.make_tensor_value_info("features", TensorProto.FLOAT, [shape[0], None]),
            helper.make_tensor_value_info("scores", gives, [shape[0], len(bias)]),
        ],
        [numpy_helper.from_array(np.float32(values), name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Path("m.data").unlink(missing_ok=True)
    onnx.save(model, "m.onnx", save_as_external_data=external, location="m.data")
    Path("m.toml").write_text(f"model = 'm.onnx'\noutput = 'scores'\n{settings}")


def make_bundle(run="run", out="bundle"):
    return cogo_runtime.bundle(run, "m.toml", out, progress=False)


def score(*targets):
    return cogo_runtime.score("run", targets, progress=False)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({}, []),
        ({"external": True}, ["--batch-size=4", "--threads", "1", "--provider", "CPU"]),
        ({"shape": (4, 3, 12, 10), "settings": STATISTICS + "crop = 0.8\nchannels = 'bgr'"}, []),
        ({"takes": TensorProto.FLOAT16, "gives": TensorProto.FLOAT16}, ["--batch-size", "64"]),
        ({"gives": TensorProto.INT8, "clip": (-100, 20)}, []),
        ({"bias": (0,) * 9 + (-np.inf,)}, []),
        (
            {  # The background class is highest, and most images' top scores tie.
                "shape": (1, 8, 8, 3),
                "takes": TensorProto.UINT8,
                "gives": TensorProto.UINT8,
                "clip": (-3, 2),
                "bias": (200,) + (127,) * CLASSES,
                "settings": "class_offset = 1",
            },
            [],
        ),
    ],
)
def test_replayed_answers_equal_direct_scoring(model, options, run, replay):
    save_model(**model)
    make_bundle()
    done = replay(*options)
    assert done.returncode == 0, done.stderr
    report = score("m.toml", "p.csv")
    assert len(report.rows) == 2
    for row in report.rows:
        np.testing.assert_array_equal(row.answers["p.csv"], row.answers["m.toml"])
        assert len(np.unique(row.answers["p.csv"])) > 2
        assert row.cells["p.csv"].backend == "cogo-replay"


def test_a_bundle_holds_each_image_once_as_the_model_takes_it(cogo, run):
    attacked = run.attack("mim", {}, surrogate="T")
    run.report()
    save_model(shape=("N", SIZE, SIZE, 3))
    result = cogo("bundle", "run", "--target", "m.onnx", "--out", "bundle")
    assert (result.status, result.out) == (0, "bundle\n")
    with Path("bundle/rows.csv").open(newline="", encoding="utf-8") as file:
        paths = [row["image"] for row in csv.DictReader(file)]
    folders = "S/mim_eps40", "S/clean", "S/cogo_eps40", "T/mim_eps8"
    assert paths == [f"{folder}/{name}" for folder in folders for name in NAMES]
    tensors = np.fromfile("bundle/tensors.bin", "<f4").reshape(4, len(NAMES), SIZE, SIZE, 3)
    pixels = np.stack([run.clean, attacked]).transpose(0, 1, 3, 4, 2)
    expected = (pixels / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.25]
    np.testing.assert_allclose(tensors[[1, 3]], expected, atol=1e-6)


def test_what_cannot_be_bundled_leaves_no_files(run, monkeypatch):
    save_model(bias=(0,) * (CLASSES + 1))
    with pytest.raises(CogoError, match="not empty"):
        make_bundle(out="run")
    with pytest.raises(CogoError, match="not an ONNX file"):
        cogo_runtime.bundle("run", "resnet18", "bundle")
    with monkeypatch.context() as patch:
        full = shutil.disk_usage(".")._replace(free=1000)
        patch.setattr(shutil, "disk_usage", lambda _: full)
        with pytest.raises(CogoError, match="larger disk"):
            make_bundle()
    max(Path("run/images", run.manifest.sets[-1].key).iterdir()).write_text("damaged")
    with pytest.raises(CogoError, match="damaged"):
        make_bundle()
    run.manifest.data.label_file = "labels.csv"
    run.report()
    with pytest.raises(CogoError, match="class_offset = 1"):
        make_bundle()
    assert not list(Path().glob("bundle/*"))


def test_the_model_and_the_device_reach_the_report(run, replay):
    save_model(STATISTICS + "family = 'cnn'")
    make_bundle()
    replay("--batch-size", "3")
    direct = score("m.toml").run.targets["m.toml"]
    run.manifest.surrogates["S"].weights_hash = direct.weights_hash
    run.attack("mim", {}, levels=4)
    run.report()
    with pytest.raises(CogoError, match="gained attacks"):
        score("p.csv")
    run.manifest.sets.pop()
    run.report()
    report = score("p.csv")
    assert {(cell.white_box, cell.family) for cell in report.cells} == {(True, "cnn")}
    record = report.run.targets["p.csv"]
    assert (record.device, record.batch_size) == ("CPUExecutionProvider", 3)
    assert record.preprocessing == direct.preprocessing


def test_rows_from_another_run_or_model_are_refused(run, replay, tmp_path):
    save_model()
    make_bundle()
    replay(out="own.csv")
    make_run(tmp_path / "other", attacks=("cogo", "mim"))
    make_bundle("other", "others")
    replay(bundle="others", out="other run.csv")
    save_model(seed=1)
    make_bundle(out="second")
    replay(bundle="second", out="second.csv")
    own, second = (Path(name).read_bytes().splitlines(True) for name in ("own.csv", "second.csv"))
    Path("spliced.csv").write_bytes(b"".join([*own[:-1], second[-1]]))
    Path("joined.csv").write_bytes(b"".join([*own, own[1].replace(b"CPU", b"CUDA")]))
    Path("cut.csv").write_bytes(b"".join(own)[:-6])
    Path("edited.csv").write_bytes(b"".join(own).replace(b"other", b"vit"))
    for name in ("other run", "spliced", "cut", "edited"):
        with pytest.raises(CogoError, match="another run's bundle or was edited"):
            score(f"{name}.csv")
    with pytest.raises(CogoError, match="several models or devices"):
        score("joined.csv")
    assert score("own.csv").complete


def change(file, edit):
    return lambda: Path(file).write_bytes(edit(Path(file).read_bytes()))


def flip(content):
    return content[:-5] + bytes([content[-5] ^ 1]) + content[-4:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (change("bundle/tensors.bin", lambda b: b[:-1]), "tensors.bin is damaged: it has"),
        (change("bundle/tensors.bin", flip), "tensors.bin is damaged: its checksum"),
        (change("bundle/rows.csv", flip), "rows.csv is damaged"),
        (change("bundle/bundle.txt", lambda b: b[:200]), "bundle.txt is damaged"),
        (change("bundle/bundle.txt", lambda b: b.replace(b"offset 0", b"offset 1")), "edited"),
        (change("bundle/bundle.txt", lambda b: b.replace(b"bundle 1", b"bundle 2")), "format 2"),
        (lambda: Path("bundle/bundle.txt").unlink(), "'cogo bundle' wrote"),
        (change("m.data", flip), "not the m.data that the bundle was made for"),
        (lambda: save_model(seed=1), "not the m.onnx that the bundle was made for"),
    ],
)
def test_a_damaged_bundle_or_another_model_gives_no_predictions(damage, message, run, replay):
    save_model(external=True)
    make_bundle()
    damage()
    done = replay()
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not [*Path().glob("*.csv"), *Path().glob(".*")]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_scores_that_are_not_numbers_are_an_error(bad, run, replay, monkeypatch):
    save_model(bias=(0, 0, bad, 0))
    with monkeypatch.context() as patch:  # as if only the device computed them
        patch.setattr("cogo_engine.target._as_scores", lambda output, *_: output)
        make_bundle()
    done = replay()
    assert (done.returncode, "NaN or infinite" in done.stderr) == (2, True), done.stderr
    assert not Path("p.csv").exists()


def test_options_that_cannot_be_met_are_refused(run, replay):
    save_model(shape=(2, 3, SIZE, SIZE))
    make_bundle()
    Path("mine.csv").write_text("mine")
    for options, message in [
        (["--provider", "absent"], "no provider 'absent'"),
        (["--provider-option", "a=1"], "no settings"),
        (["--batch-size", "3"], "fixed batch size of 2"),
        (["--threads", "0"], "whole number"),
        (["--threads"], "needs a value"),
        (["--fast"], "no option --fast"),
        (["--out", "mine.csv"], "mine.csv exists"),
        (["--out", "mine.csv/p.csv"], "cannot be written"),
    ]:
        done = replay(*options)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert Path("mine.csv").read_text() == "mine"
