"""The `cogo` command."""

import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from cogo_runtime import load_report
from cogo_runtime.demo import job
from cogo_runtime.run import shards
from support import ROOT, save_checkpoint, tiny_vit, write_folder


@pytest.fixture
def options(data, surrogate_folder, target_folder, tmp_path):
    def build(**changes):
        values = {
            "data": data,
            "surrogate": surrogate_folder,
            "target": target_folder,
            "attack": "cogo:steps=2,samples=2",
            "out": tmp_path / "run",
        } | changes
        return [f"--{key}={value}" for key, value in values.items() if value is not None]

    return build


def test_run_score_report_and_images(cogo, options, tmp_path, surrogate_folder):
    run = tmp_path / "run"
    result = cogo("run", *options(), "--attack", "noise", "--device", "cpu", "--format", "json")
    assert result.status == 0
    assert [cell["backend"] for cell in json.loads(result.out)["cells"]] == ["onnxruntime"] * 2
    assert "Attacking 6 images" in result.err

    scored = cogo("score", run, "--target", surrogate_folder, "--backend", "torch")
    assert scored.out.count("(white-box)") == 2
    assert cogo("report", run).out == scored.out
    assert cogo("report", run, "--output", tmp_path / "new" / "rates.CSV").out == ""
    assert (tmp_path / "new" / "rates.CSV").read_text() == cogo(
        "report", run, "--format", "csv"
    ).out
    for name, mark in (("a.tex", "\\toprule"), ("a.html", "<html"), ("a.htm", "<html")):
        cogo("report", run, "--output", tmp_path / name)
        assert mark in (tmp_path / name).read_text()
    for precious in (run / "run.json", tmp_path / "data" / "labels.csv"):
        assert cogo("report", run, "--output", precious).status == 2
    assert "inside the run's data" in cogo("images", run, "--out", tmp_path / "data" / "x").err

    assert cogo("images", run, "--out", tmp_path / "png").status == 0
    assert len(list((tmp_path / "png").glob("*/*/*.png"))) == 12
    assert len(list((tmp_path / "png").glob("*/noise/labels.csv"))) == 1


def test_exported_pngs_scored_by_plain_timm_give_the_reported_counts(
    cogo, python, options, tmp_path, target_folder
):
    data = write_folder(
        tmp_path / "more", labels=[index % 10 for index in range(50)], size=(40, 60)
    )
    report = cogo("run", *options(data=data, eps="32/255", format="json"), "--no-preflight").out
    (cell,) = json.loads(report)["cells"]
    adversarial, clean = cogo(
        "images", tmp_path / "run", "--out", tmp_path / "png", "--clean"
    ).out.split()
    recount = python(
        ROOT / "tools" / "recount.py", clean, adversarial, f"local-dir:{target_folder}"
    )
    counts = json.loads(recount.out)
    assert counts["largest_change"] == 32
    assert cell["clean_correct"] > 0
    for field in ("images", "clean_correct", "fooled", "adversarial_wrong"):
        assert counts[field] == cell[field]


def test_an_experiment_file_is_the_same_run(
    cogo, options, tmp_path, surrogate_folder, target_folder
):
    shutil.copytree(target_folder, tmp_path / "local")
    (tmp_path / "experiment.toml").write_text(
        f"\ufeffData = 'data'\nsurrogate = '{surrogate_folder}'\ntargets = ['local']\n"
        "attacks = ['cogo:steps=2,samples=2']\neps = '4/255'\nlimit = 2\nbatch-size = 'auto'\n"
    )
    from_file = cogo("run", tmp_path / "experiment.toml", "--limit=5", "--out", tmp_path / "other")
    typed = cogo("run", *options(target=tmp_path / "local", eps="4/255", limit=5))
    assert from_file.out == typed.out
    assert "5 images" in typed.out


@pytest.mark.parametrize(
    ("changes", "cause", "remedy"),
    [
        ({"data": "nowhere"}, "nowhere: no such folder", "--data"),
        ({"labels": "nowhere.csv"}, "nowhere.csv: no such label file", "--labels"),
        ({"eps": "8"}, "eps 8 is out of range", "8/255"),
        ({"attack": "cogo:gama=1"}, "unknown setting 'gama'", "gamma"),
        ({"attack": "fgsm"}, "Unknown attack 'fgsm'", "mim"),
        ({"surrogate": "vit_smal_patch16_224"}, "Unknown model", "vit_small_patch16_224"),
        ({"target": "resnet_18"}, "Unknown model", "resnet18"),
        ({"target": "absent.onnx"}, "absent.onnx: no such model", "path"),
        ({"backend": "openvino"}, "backend = 'openvino'", "onnxruntime"),
        ({"batch-size": "big"}, "batch_size = 'big'", "integer"),
        ({"limit": 0}, "limit = 0", "1"),
        ({"skip": 6}, "leaves none", "Lower"),
        ({"target": None}, "needs --target", "--help"),
    ],
)
def test_bad_options_exit_2_and_leave_nothing(changes, cause, remedy, cogo, options, tmp_path):
    result = cogo("run", *options(**changes))
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
    assert remedy in result.err
    assert "Traceback" not in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("003.png", b"PNG", b"???", "003.png: cannot be read as an image"),
        ("labels.csv", b",5", b",10", "'005.png' has label 10"),
    ],
)
def test_bad_data_exits_2_and_leaves_nothing(
    file, old, new, message, cogo, options, data, tmp_path
):
    (data / file).write_bytes((data / file).read_bytes().replace(old, new))
    result = cogo("run", *options())
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "run").exists()


def test_weights_that_cannot_be_downloaded_exit_2(python, options, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    result = python("-m", "cogo_runtime", "run", *options(target="resnet18"), **offline)
    assert result.status == 2
    assert "resnet18.a1_in1k could not be downloaded" in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError(28, "No space left on device"), "disk space"), (MemoryError(), "single image")],
)
def test_a_full_disk_or_memory_exits_2(error, message, cogo, options, monkeypatch):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(shards, "attack_images", fail)
    result = cogo("run", *options())
    assert result.status == 2
    assert message in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    "command", [["report"], ["score", "--target=resnet18"], ["images", "--out=x"]]
)
def test_a_folder_that_is_no_run_exits_2(command, cogo, data):
    result = cogo(*command, data)
    assert result.status == 2
    assert "no run there" in result.err


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["--help"], {"torch", "numpy", "pyarrow"}),
        (["run", "--help"], {"torch", "numpy", "pyarrow"}),
        (["analyze", "--help"], {"torch", "numpy", "pyarrow"}),
        (["report", ROOT / "tests" / "stored" / "format-1"], {"torch"}),
    ],
)
def test_quick_commands_import_nothing_heavy(arguments, heavy, python):
    result = python("-X", "importtime", "-m", "cogo_runtime", *arguments)
    imported = {line.split("|")[-1].strip() for line in result.err.splitlines()}
    assert result.status == 0
    assert "typer" in imported
    assert not imported & heavy


def test_list_shows_attacks_and_architectures(cogo):
    attacks = cogo("list", "attacks").out
    assert "cogo-literal (200 gradient passes" in attacks
    assert "beta_corr=0.7" in attacks
    assert "DeiT" in cogo("list", "architectures").out
    assert attacks in cogo("list").out


def test_doctor_names_a_gap_and_its_remedy(cogo, monkeypatch):
    assert "ONNX Runtime cannot be imported" not in cogo("doctor").out
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = cogo("doctor")
    assert result.status == 0
    assert "--backend torch" in result.out
    assert "pip install onnxruntime" in result.out


def test_the_demo_reports_and_draws(cogo, tmp_path, monkeypatch):
    """On a small model. `.ci/run` runs the real one."""
    model = str(save_checkpoint(tiny_vit(num_classes=1000, depth=1), tmp_path / "model"))
    monkeypatch.setattr(job, "SURROGATE", model)
    monkeypatch.setattr(job, "TARGETS", {model: "the surrogate"})
    result = cogo("demo", "--out", tmp_path / "demo")
    assert result.status == 0
    assert "unlabelled" in result.out
    cells = load_report(tmp_path / "demo").cells
    assert [cell.fooled >= 3 for cell in cells if cell.attack in job.SHOWN] == [True, True]
    with Image.open(tmp_path / "demo" / "demo.png") as picture:
        assert (np.asarray(picture.convert("L")) < 250).mean() > 0.3
