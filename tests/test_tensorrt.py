"""Engines: real builds with TensorRT-RTX, and loading and caching against the double."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import tensorrt_double
from cogo_engine import tensorrt_library
from cogo_engine.engine_file import read_engine
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import read_onnx
from cogo_engine.session import Profile
from cogo_engine.tensorrt_session import TensorRtSession
from cogo_runtime import compile_engine
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from graphs import PIXELS, STATISTICS, linear_scores, write_linear_onnx, write_toml
from support import CPU

NO_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="the engine would be run")


def target(reference, backend="auto"):
    return open_target(resolve_spec(reference), backend, "cpu")


def test_the_double_has_nothing_that_tensorrt_lacks(rtx):
    for ours in (*tensorrt_double.ENUMS, *tensorrt_double.CLASSES):
        names = getattr(ours, "__members__", None) or [n for n in vars(ours) if n[0] != "_"]
        assert set(names) <= set(dir(getattr(rtx, ours.__name__)))


@NO_GPU
@pytest.mark.parametrize(
    "convention",
    [{"raw": True, "batch": 1}, {"free_size": True, "half": True}, {"save_as_external_data": True}],
)
def test_other_peoples_files_compile_for_real(rtx, cogo, convention, tmp_path):
    write_linear_onnx(tmp_path, **convention)
    toml = write_toml(tmp_path, "model = 'linear.onnx'\nsize = 32")
    result = cogo("compile", toml, "--out", tmp_path / "x.engine")
    assert (result.status, "was not run" in result.err) == (0, True)
    engine = read_engine(tmp_path / "x.engine")
    assert engine.header.built_with["tensorrt"] == f"tensorrt_rtx {rtx.__version__}"
    assert bytes(engine.plan[1:4]) == b"trt"
    with pytest.raises(CogoError, match="only on a CUDA device"):
        target(engine.path)
    with pytest.raises(CogoError, match="TensorRT cannot load it"):
        TensorRtSession(rtx, engine, CPU)


def test_what_tensorrt_cannot_read_is_refused_with_its_reason(rtx, cogo, tmp_path):
    model = write_linear_onnx(tmp_path, ending="quantised")
    result = cogo("compile", model, "--out", tmp_path / "x.engine")
    assert result.status == 2
    assert "linear.onnx: TensorRT cannot" in result.err
    assert "symmetric Q/DQ" in result.err
    assert [file.name for file in tmp_path.iterdir()] == ["linear.onnx"]


@pytest.fixture
def library(install_double):
    return install_double("cpu")


@pytest.fixture
def engine(library, tmp_path):
    write_linear_onnx(tmp_path, background=True)
    toml = write_toml(tmp_path, f"model = 'linear.onnx'\n{STATISTICS}class_offset = 1")
    return compile_engine(toml, tmp_path / "linear.engine", max_batch=3, device="cpu")


def test_an_engine_carries_its_settings_and_is_checked_while_its_source_is_there(engine, library):
    alone = engine.parent / "elsewhere"
    alone.mkdir()
    opened = target(shutil.copy(engine, alone))
    np.testing.assert_allclose(opened(PIXELS), linear_scores(PIXELS), atol=1e-3)
    assert (opened.runner.session.batch_range, opened.reference) == ((1, 3), None)
    library.distort = np.negative
    with pytest.raises(CogoError, match="failed its check"):
        target(engine)
    with pytest.raises(CogoError, match="onnxruntime cannot run"):
        target(engine, "onnxruntime")


@pytest.mark.parametrize("header", [None, {"task": "classify"}])
def test_a_bare_plan_and_one_with_another_tools_header_run(library, header, tmp_path):
    model = write_linear_onnx(tmp_path, raw=True, batch=4)
    path = compile_engine(model, tmp_path / "theirs.engine", bare=True, device="cpu")
    assert path.read_bytes().startswith(b"ftrt")
    if header:
        text = json.dumps(header).encode()
        path.write_bytes(len(text).to_bytes(4, "little") + text + path.read_bytes())
    np.testing.assert_allclose(target(path)(PIXELS), linear_scores(PIXELS), atol=1e-3)


def test_an_engine_that_cannot_be_used_says_why(engine, library):
    library.tensor_format = tensorrt_double.TensorFormat.CHW4
    with pytest.raises(CogoError, match="not a plain array"):
        target(engine)
    library.__version__ = "11.1.0"
    with pytest.raises(CogoError, match=r"tag does not match.*with tensorrt 11\.0\.0.*11\.1\.0"):
        target(engine)
    engine.write_bytes(engine.read_bytes()[:50])
    with pytest.raises(CogoError, match=r"linear\.engine: neither a TensorRT plan"):
        target(engine)


def test_a_wrong_engine_is_not_written_and_no_ones_file_is_replaced(library, tmp_path):
    model, out = write_linear_onnx(tmp_path), tmp_path / "x.engine"
    library.distort = np.negative
    with pytest.raises(CogoError, match="failed its check"):
        compile_engine(model, out, device="cpu")
    assert not out.exists()
    out.write_bytes(b"ftrt, and shipped")
    with pytest.raises(CogoError, match="not our export"):
        compile_engine(model, out, device="cpu")


def test_a_quantised_engine_may_round_differently_but_not_be_wrong(library, tmp_path):
    model = write_linear_onnx(tmp_path, raw=True, ending="quantised")
    library.distort = lambda result: result | 1
    compile_engine(model, tmp_path / "rounded.engine", device="cpu")
    library.distort = lambda result: result // 4 + 96  # every class stays, and every score is off
    with pytest.raises(CogoError, match="different scores"):
        compile_engine(model, tmp_path / "wrong.engine", device="cpu")


def test_an_engine_without_room_is_kept_and_a_smaller_batch_builds_a_smaller_one(
    library, monkeypatch, tmp_path
):
    spec = resolve_spec(write_linear_onnx(tmp_path, raw=True))
    assert open_target(spec, "tensorrt", "cpu", 2).runner.session.batch_range == (1, 2)
    monkeypatch.setattr(tensorrt_double.ICudaEngine, "create_execution_context", lambda _: None)
    with pytest.raises(CogoError, match=r"no room.*--batch-size"):
        open_target(spec, "tensorrt", "cpu", 2)
    assert library.builds == 1


def test_an_engine_is_built_once_and_again_when_it_is_stale(library, tmp_path):
    model = write_linear_onnx(tmp_path, raw=True, save_as_external_data=True, location="w.bin")

    def builds_after_use():
        assert target(model, "tensorrt").runner.backend == "tensorrt"
        return library.builds

    assert [builds_after_use(), builds_after_use()] == [1, 1]
    (cached,) = (tmp_path / "cache").rglob("*.engine")
    cached.write_bytes(cached.read_bytes()[:-100])
    assert builds_after_use() == 2
    weights = tmp_path / "w.bin"
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert builds_after_use() == 3


def test_the_cache_key_covers_all_that_a_plan_is_tied_to(library, monkeypatch, tmp_path):
    graph, gpu = read_onnx(write_linear_onnx(tmp_path)), torch.device("cuda", 0)

    def key(graph=graph, batch=8):
        return tensorrt_library.engine_key(library, graph, gpu, Profile(batch))

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "one GPU")
    keys = [key(), key(batch=9), key(replace(graph, content_hash="other"))]
    for owner, name, value in [
        (library, "__version__", "11.0.1"),
        (library, "__name__", "tensorrt_rtx"),
        (torch.cuda, "get_device_name", lambda _: "another GPU"),
        (torch.cuda, "get_device_capability", lambda _: (12, 0)),
        (torch.version, "cuda", "99.0"),
        (tensorrt_library.platform, "machine", lambda: "another CPU"),
    ]:
        monkeypatch.setattr(owner, name, value)
        keys.append(key())
    assert len(set(keys)) == len(keys)
