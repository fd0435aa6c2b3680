"""`cogo inspect`, on models whose conventions are known because we built them."""

import json
import tomllib

import numpy as np
import pytest
import torch
from onnx import TensorProto
from PIL import Image
from scipy.special import softmax

import cogo_runtime
from cogo_engine.onnx_graph import METADATA_KEY
from cogo_runtime import CogoError
from cogo_runtime.inspection.evidence import CLEAR, Evidence, lead
from cogo_runtime.models.metadata import TargetMetadata
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from colour_models import COLOURS, GREYS, IMAGENET, colour_images, write_data, write_model
from support import ROOT, SHARED_DATA

SIGNED = {"mean": (127.5,), "std": (127.5,)}
CAFFE = {"mean": (103.939, 116.779, 123.68), "channels": "bgr"}
CLIP = {"mean": (122.77, 116.75, 104.09), "std": (68.5, 66.63, 70.32)}
CIFAR = {"mean": (125.3, 123.0, 113.9), "std": (51.6, 50.8, 51.3), "shape": (3, 32, 32)}
MNIST = {"mean": (33.33,), "std": (78.57,), "channels": "grey", "shape": (1, 28, 28)}
BGR_IMAGENET = {key: value[::-1] for key, value in IMAGENET.items()} | {"channels": "bgr"}


@pytest.fixture
def inspect(tmp_path):
    def run(data=(), **model):
        file = write_model(tmp_path / "model.onnx", **model)
        return cogo_runtime.inspect(file, write_data(tmp_path, *data), tmp_path / "target.toml")

    return run


def accuracy_as_a_target(file, pixels, labels):
    target = open_target(resolve_spec(file), "onnxruntime", "cpu")
    return (target(torch.from_numpy(pixels).permute(0, 3, 1, 2)).argmax(1).numpy() == labels).mean()


def rivals(findings):
    return [row.name for row in findings.ranking if row.verdict == "not ruled out"]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (IMAGENET, "ImageNet, RGB"),
        (BGR_IMAGENET | {"ending": "softmax"}, "ImageNet, BGR"),
        ({"std": (255,), "input_type": TensorProto.FLOAT16}, "0 to 1, RGB"),
        (SIGNED | {"layout": "nhwc", "background": True, "ending": "quantised"}, "-1 to 1, RGB"),
        ({"layout": "nhwc", "shape": ("a", "b", "c")}, "0 to 255, RGB"),
        ({"input_type": TensorProto.UINT8, "channels": "bgr"}, "0 to 255, BGR"),
        (CAFFE | {"outputs": ("class", "features", "softmax", "scores")}, "Caffe means, BGR"),
        (CIFAR, "CIFAR-10, std 0.2, RGB"),
        (MNIST | {"colours": GREYS}, "MNIST, grey"),
    ],
)
def test_the_convention_is_recovered_and_its_file_works(inspect, tmp_path, model, name):
    data = colour_images(colours=model.get("colours", COLOURS))
    findings = inspect(data, **model)
    assert findings.ranking[0].name == name
    assert findings.settings["class_offset"] == model.get("background", 0)
    assert (findings.settings["output"], findings.settings["crop"]) == ("scores", 1)
    accuracy = accuracy_as_a_target(tmp_path / "target.toml", *data)
    assert accuracy == findings.ranking[0].right / 108
    assert 0.85 <= findings.settings["accuracy"] < accuracy


def test_clear_losers_get_few_images(inspect):
    findings = inspect(**IMAGENET)
    assert findings.passes < len(findings.ranking) * 108 / 2
    assert next(row for row in findings.ranking if row.name == "0 to 255, RGB").images <= 16


def test_a_near_twin_is_named(inspect):
    findings = inspect(mean=(128,), std=(128,))
    assert findings.ranking[0].name == "-1 to 1, RGB"
    assert "(x - 128) / 128" in " ".join(findings.notes)


def test_a_close_relative_is_not_ruled_out(inspect):
    findings = inspect(**CLIP)
    assert findings.ranking[0].name == "ImageNet, RGB"
    assert "CLIP, RGB" in rivals(findings)
    assert "CLIP, RGB" in findings.warnings[0]


def test_grey_images_leave_the_channel_order_open(inspect, tmp_path):
    findings = inspect(colour_images(colours=GREYS), colours=GREYS, **SIGNED)
    assert findings.settings["channels"] == "rgb"
    assert "-1 to 1, BGR" in rivals(findings)
    assert "channel order is open" in findings.render()
    assert "# WARNING: These 108 images cannot tell" in (tmp_path / "target.toml").read_text()


def test_a_model_trained_with_its_datas_statistics(inspect):
    dark = COLOURS / 2
    pixels, labels = colour_images(colours=dark)
    mean, std = pixels.mean((0, 1, 2)), pixels.std((0, 1, 2))
    findings = inspect((pixels, labels), colours=dark, mean=mean, std=std)
    assert findings.settings["mean"] == pytest.approx(mean / 255, abs=1e-3)
    assert findings.settings["std"] == pytest.approx(std / 255, abs=1e-3)


def test_a_crop_is_found_where_the_border_misleads(inspect):
    pixels, labels = colour_images()
    inner = pixels[:, 3:-3, 3:-3].copy()
    pixels[:] = np.random.default_rng(1).integers(0, 2, (108, 1, 1, 3)) * 255
    pixels[:, 3:-3, 3:-3] = inner
    findings = inspect((pixels, labels), **IMAGENET)
    assert (findings.ranking[0].name, findings.settings["crop"]) == ("ImageNet, RGB", 0.875)


def test_a_crop_that_mends_few_errors_is_only_named(inspect):
    pixels, labels = colour_images(360)
    inner = pixels[:24, 3:-3, 3:-3].copy()
    pixels[:24] = np.where(inner[:, :1, :1] > 125, 0, 255)
    pixels[:24, 3:-3, 3:-3] = inner
    labels[-110:] = (labels[-110:] + 9) % 18
    findings = inspect((pixels, labels), input_type=TensorProto.UINT8)
    assert findings.settings["crop"] == 1
    assert next(row for row in findings.ranking if "crop" in row.name).behind < -CLEAR


def test_a_free_size_is_found(inspect):
    pixels, labels = colour_images(side=40)
    patch = pixels[:, 17:23, 17:23].copy()
    pixels[:] = 0
    pixels[:, 17:23, 17:23] = patch
    findings = inspect((pixels, labels), shape=(3, "h", "w"), centre=(15, 17), **CAFFE)
    assert (findings.ranking[0].name, findings.settings["size"]) == ("Caffe means, BGR", [32, 32])


def test_an_unlisted_convention_is_not_passed_off_as_a_listed_one(inspect):
    findings = inspect(colour_images(216), mean=(127.5,), std=(510,))
    assert "not among those tried" in " ".join(findings.warnings)
    assert "accuracy" not in findings.settings


def test_inverted_images_are_pointed_out(inspect, tmp_path):
    pixels, labels = colour_images(colours=GREYS)
    with pytest.raises(CogoError, match="Invert the images"):
        inspect((255 - pixels, labels), colours=GREYS, **MNIST)
    assert not (tmp_path / "target.toml").exists()


@pytest.mark.parametrize(
    ("relabel", "message"),
    [
        (np.random.default_rng(0).permutation, "another order"),
        (lambda labels: labels + 1, "--label-base 1"),
        (lambda labels: np.where(np.arange(len(labels)) < 5, labels, 0), "better than chance"),
        (np.zeros_like, "two classes or more"),
    ],
)
def test_wrong_labels_give_no_file(inspect, tmp_path, relabel, message):
    pixels, labels = colour_images(colours=COLOURS[:-1])
    with pytest.raises(CogoError, match=message):
        inspect((pixels, relabel(labels)), **IMAGENET)
    assert not (tmp_path / "target.toml").exists()


def test_a_model_without_scores_is_refused(inspect):
    with pytest.raises(CogoError, match="not scores"):
        inspect(ending="class")


@pytest.mark.parametrize("stated", ["rgb", "bgr"])
def test_our_metadata_is_verified(inspect, tmp_path, stated):
    settings = {"mean": [0.5], "std": [0.5], "channels": stated, "interpolation": "bicubic"}
    metadata = {METADATA_KEY: TargetMetadata(settings=settings).model_dump_json()}
    findings = inspect(metadata=metadata, **SIGNED)
    assert accuracy_as_a_target(tmp_path / "target.toml", *colour_images()) > 0.95
    if stated == "rgb":
        assert (findings.warnings, findings.settings["interpolation"]) == ([], "bicubic")
    else:
        assert "metadata says channels = bgr" in findings.warnings[0]


def test_the_command_with_class_folders_and_awkward_paths(cogo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"shade {letter}" for letter in "zyxwvutsrqponmlkji"]
    (tmp_path / "names.txt").write_text("\n".join(names))
    pixels, labels = colour_images(54)
    for index, label in enumerate(labels):
        (folder := tmp_path / "images" / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index]).save(folder / f"{index}.png")
    model = write_model(tmp_path / 'a "[b]"\\\ncrop = 0.5 #' / "m😀.onnx", **CAFFE)
    out = tmp_path / "new" / "target.toml"
    command = "inspect", model.relative_to(tmp_path), "--data", "images", "--out", "new/target.toml"

    unnamed = cogo(*command)
    assert (unnamed.status, "--class-names" in unnamed.err, out.exists()) == (2, True, False)
    done = cogo(*command, "--class-names", "names.txt", "--format", "json")
    written = tomllib.loads(out.read_text())
    assert written.pop("model") == f"../{model.relative_to(tmp_path)}"
    assert written == json.loads(done.out)["settings"]
    assert "accuracy" not in written  # too few images
    monkeypatch.chdir("images")
    assert accuracy_as_a_target(out, pixels, labels) > 0.95

    out.write_text("# mine")
    again = cogo("inspect", model, "--data", ".", "--out", out)
    assert (again.status, "exists" in again.err, out.read_text()) == (2, True, "# mine")


def noisy_logits(seed, signal=2.0, images=200):
    labels = np.arange(images) % 10
    return np.random.default_rng(seed).normal(size=(images, 10)) + signal * np.eye(10)[
        labels
    ], labels


@pytest.mark.parametrize("as_probabilities", [False, True])
@pytest.mark.parametrize("gain", [3, 255])
def test_inflated_logits_earn_nothing(as_probabilities, gain):
    logits, labels = noisy_logits(0)
    plain, inflated = (
        Evidence.of(softmax(x, 1) if as_probabilities else x, labels, as_probabilities)
        for x in (2 * logits, 2 * gain * logits)
    )
    assert lead(inflated, plain) < 0.5


def test_equals_are_seldom_told_apart_and_a_weaker_one_is():
    def evidence(seed, signal=2.0):
        return Evidence.of(*noisy_logits(seed, signal, 40), False)

    leads = np.array([lead(evidence(seed), evidence(seed + 1000)) for seed in range(1000)])
    assert 0.9 < leads.std() < 1.1
    assert (leads > CLEAR).sum() <= 4
    assert lead(evidence(0, 6), evidence(0, 5)) > CLEAR  # both have every image right


@pytest.mark.real
def test_the_quantised_mobilenet_needs_no_hints():
    model = SHARED_DATA / "onnx" / "mobilenet_v1_0.25_128_quant.onnx"
    settings = cogo_runtime.inspect(model, SHARED_DATA / "imagenet-320", limit=100).settings
    keys = "channels", "layout", "class_offset", "interpolation", "crop"
    assert [settings[key] for key in keys] == ["rgb", "nhwc", 1, "bilinear", 1]


@pytest.mark.real
def test_a_wrapped_mobilenet_is_recovered(python):
    model, data = SHARED_DATA / "onnx" / "mobilenetv2-12-int8.onnx", SHARED_DATA / "imagenet-320"
    options = "--data", data, "--limit", 32, "--only", "caffe"
    result = python(ROOT / "tools" / "check_inspect.py", model, *options)
    assert "caffe: recovered;" in result.out, result.out + result.err


def test_the_file_cuts_oblong_images_as_the_inspection_did(tmp_path):
    file = write_model(tmp_path / "model.onnx", **IMAGENET)
    pixels, labels = colour_images()
    for width, expected in ((0, None), (9, "shorter-side")):
        wide = np.pad(pixels, ((0, 0), (0, 0), (width, width), (0, 0)))
        np.savez(tmp_path / "wide.npz", images=wide, labels=labels)
        findings = cogo_runtime.inspect(file, tmp_path / "wide.npz", tmp_path / f"{width}.toml")
        assert findings.settings.get("resize") == expected
        assert accuracy_as_a_target(tmp_path / f"{width}.toml", wide, labels) > 0.9
