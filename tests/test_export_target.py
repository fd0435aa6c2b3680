"""Exported targets in each precision."""

import json
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch

import cogo_runtime
from cogo_engine import tensorrt_library
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import read_onnx
from cogo_engine.session import Profile
from cogo_runtime.exporting import target as exporting
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from graphs import write_linear_onnx, write_toml
from support import (
    CLASSES,
    CPU,
    make_images,
    plain_timm_scores,
    relative_error,
    save_checkpoint,
    write_folder,
)

pytestmark = pytest.mark.xdist_group("exported targets")

PIXELS = make_images(7, (48, 48), seed=3)
CASES = [("vit", "fp32", 1e-5), ("vit", "fp16", 5e-3), ("vit", "int8", 0.1), ("cnn", "int8", 0.1)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory, target_folder):
    folder = tmp_path_factory.mktemp("exports")
    images = write_folder(folder / "images", count=12, size=(48, 48))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = {"input_size": (3, 48, 48)}
        options = {"num_classes": CLASSES, "zero_init_last": False}
        cnn = timm.create_model("test_resnet", **options, pretrained_cfg_overlay=config)
    sources = {
        "vit": target_folder,
        "cnn": save_checkpoint(cnn.eval(), folder / "cnn", label_names=list("abcdefghij")),
    }

    @cache
    def export(kind, precision):
        path = folder / f"{kind}.{precision}.onnx"
        return sources[kind], cogo_runtime.export_target(
            sources[kind], path, precision, data=images
        )

    return export


def target(reference):
    return open_target(resolve_spec(reference), "auto", "cpu")


@pytest.mark.parametrize(("kind", "precision", "tolerance"), CASES)
def test_an_export_needs_no_toml_and_scores_as_timm_does(exported, kind, precision, tolerance):
    source, path = exported(kind, precision)
    opened = target(path)
    assert (opened.describe()["precision"], opened.describe()["family"]) == (precision, kind)
    error = relative_error(opened(PIXELS), plain_timm_scores(source, PIXELS))
    assert (precision == "fp32" or tolerance / 100 < error) and error < tolerance  # noqa: PT018


@pytest.mark.parametrize(("kind", "precision"), [case[:2] for case in CASES])
def test_tensorrt_builds_each_precision(exported, kind, precision, rtx):
    path = exported(kind, precision)[1]
    onnx.checker.check_model(path, full_check=True)
    assert len(tensorrt_library.build_plan(rtx, read_onnx(path), CPU, Profile(8))) > 10_000


@pytest.mark.parametrize(
    ("kind", "float_kernel", "integer_kernel"),
    [("vit", "MatMul", "MatMulIntegerToFloat"), ("cnn", "Conv", "QLinearConv")],
)
def test_onnx_runtime_runs_every_int8_layer_in_integers(
    exported, kind, float_kernel, integer_kernel, tmp_path
):
    model, options = onnx.load(path := exported(kind, "int8")[1]), onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    weights = [
        onnx.numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) > 1
    ]
    kernels = [node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node]
    assert kernels.count(integer_kernel) == len(weights) >= 4
    assert max(np.abs(each).max() for each in weights) == 63


def test_the_metadata_has_the_classes_and_no_path(exported):
    source, path = exported("cnn", "int8")
    metadata = json.loads(read_onnx(path).metadata)
    assert (metadata["classes"], metadata["class_names"]) == (CLASSES, list("abcdefghij"))
    assert str(source.parent).encode() not in path.read_bytes()
    assert b"site-packages" not in path.read_bytes()


def test_a_toml_overrides_the_metadata(exported, tmp_path):
    path = exported("vit", "fp32")[1]
    stated = target(write_toml(tmp_path, f"model = '{path}'\ncrop = 0.9\nmean = 0.1\nstd = 0.2"))
    assert (stated.preprocessing.crop, stated.preprocessing.mean) == (0.9, (0.1,))
    assert stated.preprocessing.interpolation == target(path).preprocessing.interpolation


def test_the_surrogates_own_int8_export_is_white_box(exported, data, surrogate_folder):
    source, path = exported("vit", "int8")
    report = cogo_runtime.evaluate(data, [source, surrogate_folder], "noise", path, device="cpu")
    assert [cell.white_box for cell in report.cells] == [True, False]


def test_an_int8_target_is_attacked_through_its_float_twin(exported, tmp_path):
    source, path = exported("vit", "int8")
    data = write_folder(tmp_path / "data", count=12, size=(48, 48))
    noise, attack = cogo_runtime.evaluate(data, source, ["noise", "mim"], path, device="cpu").cells
    assert attack.fooled >= noise.fooled + 5


def test_a_later_format_is_refused(exported, tmp_path):
    model = onnx.load(exported("vit", "fp32")[1])
    onnx.helper.set_model_props(model, {"cogo_runtime": '{"format_version": 2}'})
    onnx.save(model, tmp_path / "later.onnx")
    with pytest.raises(CogoError, match="format version 2"):
        target(tmp_path / "later.onnx")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_graph_that_has_lost_the_model_is_not_written(
    exported, precision, data, monkeypatch, tmp_path
):
    import onnx_ir

    source, path = exported("vit", "fp32")
    broken = onnx_ir.load(path)
    head = broken.graph.initializers["head.weight"]
    head.const_value = onnx_ir.tensor(-head.const_value.numpy())
    monkeypatch.setattr(exporting, "export_forward", lambda *_, **__: broken)
    with pytest.raises(CogoError, match="nothing was written"):
        cogo_runtime.export_target(source, tmp_path / "out" / "x.onnx", precision, data=data)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "x.onnx", "--precision", "INT8"], "Add --data DIR"),
        (["--out", "x.onnx", "--calibration-images", "5"], "needs no calibration"),
        (["--out", "x.engine"], "should end in .onnx"),
        (["--out", "linear.onnx"], "is not our export"),
    ],
)
def test_a_wrong_request_is_refused(cogo, options, message, target_folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    theirs = write_linear_onnx(tmp_path).read_bytes()
    result = cogo("export", "target", target_folder, *options)
    assert (result.status, message in result.err) == (2, True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [theirs]
