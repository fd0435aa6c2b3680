"""One conformance suite for every back end, and the choice among them."""

import logging
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import cogo_runtime as cogo
from cogo_engine import backends, onnx_session
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import read_onnx
from cogo_engine.parity import batch_sizes
from cogo_engine.session import Profile
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from graphs import PIXELS, STATISTICS, linear_scores, write_linear_onnx, write_toml
from support import CPU, make_images, plain_timm_scores

GPU = pytest.mark.gpu
COMPILED = [
    "onnxruntime cpu",
    "double cpu",
    pytest.param("double cuda", marks=GPU),
    pytest.param("onnxruntime cuda", marks=GPU),
    pytest.param("onnxruntime-tensorrt cuda", marks=GPU),
    pytest.param("tensorrt cuda", marks=GPU),
]
EVERY = ["torch cpu", pytest.param("torch cuda", marks=GPU), *COMPILED]


@pytest.fixture
def open_on(request, install_double):
    backend, device = request.param.split()
    if backend == "double":
        backend = "tensorrt"
        install_double(device)
    elif not backends.is_available(backend, torch.device(device)):
        pytest.skip(f"{backend} is not installed for {device}")
    elif backend == "onnxruntime-tensorrt" and not find_spec("tensorrt"):
        pytest.skip("TensorRT 10 is not installed")

    def open_checked(reference):
        opened = open_target(resolve_spec(reference), backend, device)
        assert (opened.describe()["backend"], opened.describe()["device"]) == (backend, device)
        return opened

    return open_checked


@pytest.mark.parametrize("open_on", EVERY, indirect=True)
def test_a_checkpoint_scores_as_plain_timm_does_in_any_batch(open_on, target_folder):
    opened, pixels = open_on(target_folder), make_images(backends.LARGEST_BATCH + 3)
    expected = plain_timm_scores(target_folder, pixels)
    for batch in (1, 4, len(pixels)):
        scores = torch.cat([opened(part) for part in pixels.split(batch)])
        torch.testing.assert_close(scores, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("open_on", COMPILED, indirect=True)
@pytest.mark.parametrize(
    ("convention", "settings"),
    [
        ({}, STATISTICS),
        ({"nhwc": True}, STATISTICS),
        ({"half": True}, STATISTICS),
        ({"batch": 1}, STATISTICS),
        ({"batch": 4}, STATISTICS),
        ({"free_size": True, "nhwc": True}, STATISTICS + "size = 32"),
        ({"background": True}, STATISTICS + "class_offset = 1"),
        ({"outputs": 2}, STATISTICS + "output = 'scores'"),
        ({"save_as_external_data": True, "location": "weights.bin"}, STATISTICS),
        ({"raw": True, "nhwc": True}, ""),
        ({"bgr": True}, "Channels = 'BGR'\nmean = [0.3, 0.5, 0.4]\nstd = [0.25, 0.3, 0.2]"),
        ({}, "pixel-range = 255\nmean = [102, 127.5, 76.5]\nstd = [51, 76.5, 63.75]"),
    ],
)
def test_one_network_scores_the_same_under_every_convention(
    open_on, convention, settings, tmp_path
):
    write_linear_onnx(tmp_path, **convention)
    scores = open_on(write_toml(tmp_path, f"model = 'linear.onnx'\n{settings}"))(PIXELS)
    np.testing.assert_allclose(scores, linear_scores(PIXELS), atol=2e-3)


@pytest.mark.parametrize("open_on", COMPILED[:4], indirect=True)
@pytest.mark.parametrize("ending", ["softmax", "quantised"])
def test_probabilities_and_quantised_scores_give_the_same_classes(open_on, ending, tmp_path):
    scores = open_on(write_linear_onnx(tmp_path, raw=True, ending=ending))(PIXELS)
    assert scores.argmax(1).tolist() == linear_scores(PIXELS).argmax(1).tolist()


@pytest.mark.parametrize("open_on", COMPILED, indirect=True)
def test_results_outlive_later_calls_and_any_memory_layout(open_on, tmp_path):
    runner = open_on(write_linear_onnx(tmp_path, raw=True)).runner
    strided = PIXELS.to(runner.device).contiguous(memory_format=torch.channels_last)
    first, second = runner(strided), runner(strided.flip(0))
    np.testing.assert_allclose(first.cpu(), linear_scores(PIXELS), atol=2e-3)
    np.testing.assert_allclose(second.cpu(), linear_scores(PIXELS.flip(0)), atol=2e-3)


@GPU
@pytest.mark.parametrize("open_on", COMPILED[2:], indirect=True)
def test_a_back_end_waits_for_the_callers_stream(open_on, tmp_path):
    runner = open_on(write_linear_onnx(tmp_path, raw=True)).runner
    ready, late = PIXELS.cuda(), torch.zeros_like(PIXELS, device="cuda")
    runner(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        scores = runner(late.copy_(ready)).cpu()
    np.testing.assert_allclose(scores, linear_scores(PIXELS), atol=2e-3)


def test_an_input_that_is_also_an_output_is_not_read_after_it_is_freed(tmp_path):
    import onnx

    model = onnx.load(path := write_linear_onnx(tmp_path))
    model.graph.output.append(model.graph.input[0])
    onnx.save(model, path)
    inputs = PIXELS.float()
    (echo,) = onnx_session.OnnxSession(read_onnx(path), CPU).run({"image": inputs}, ["image"])
    inputs.zero_()
    assert torch.equal(echo, PIXELS.float())


@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime-tensorrt"])
def test_a_gpu_back_end_is_refused_on_the_cpu(backend, target_folder, tmp_path):
    for model in (target_folder, write_linear_onnx(tmp_path, raw=True)):
        with pytest.raises(CogoError, match="CUDA device"):
            open_target(resolve_spec(model), backend, "cpu")


def test_without_onnx_runtime_only_auto_chooses_torch(target_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    spec = resolve_spec(target_folder)
    assert open_target(spec, "auto", "cpu").describe()["backend"] == "torch"
    with pytest.raises(CogoError, match="pip install onnxruntime"):
        open_target(spec, "onnxruntime", "cpu")


@pytest.fixture
def cpu_in_disguise(monkeypatch, tmp_path):
    """An ONNX Runtime that lists every provider, starts only the CPU's, and notes each request."""
    runtime, path, asked = onnx_session.require(CPU), write_linear_onnx(tmp_path), []
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    listed = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    monkeypatch.setattr(runtime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(runtime, "InferenceSession", lambda *_, **k: asked.append(k) or session)
    return read_onnx(path), asked


def test_a_provider_that_does_not_start_is_an_error(cpu_in_disguise):
    graph, asked = cpu_in_disguise
    with pytest.raises(CogoError, match="CUDAExecutionProvider"):
        onnx_session.OnnxSession(graph, torch.device("cuda", 1))
    settings = {"device_id": 1, "use_tf32": 0}
    assert asked == [{"providers": [("CUDAExecutionProvider", settings)], "enable_fallback": False}]


def test_the_tensorrt_provider_gets_a_profile_and_a_cache_of_its_own(
    cpu_in_disguise, install_double, monkeypatch
):
    (graph, asked), library = cpu_in_disguise, install_double("cpu")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a GPU")
    for version, batch in (("11.0", 8), ("10.9", 8), ("10.9", 16)):
        library.__version__ = version
        with pytest.raises(CogoError, match=r"TensorrtExecutionProvider.*TensorRT 10"):
            onnx_session.OnnxSession(graph, torch.device("cuda", 0), Profile(batch))
    first, second = (each["providers"][0][1] for each in asked)
    assert first["trt_profile_min_shapes"] == "image:1x3x32x32"
    assert first["trt_profile_max_shapes"] == "image:8x3x32x32"
    assert first["trt_engine_cache_path"] != second["trt_engine_cache_path"]


def test_auto_takes_tensorrt_unless_it_answers_wrongly(
    install_double, target_folder, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("cogo"), "propagate", True)
    library = install_double("cpu")
    for model in (target_folder, write_linear_onnx(tmp_path, raw=True)):
        spec, library.distort = resolve_spec(model), lambda result: result
        assert open_target(spec, "auto", "cpu").describe()["backend"] == "tensorrt"
        library.distort = lambda result: result * 1.02
        caplog.clear()
        assert open_target(spec, "auto", "cpu").describe()["backend"] == "onnxruntime"
        assert "does not run on TensorRT" in caplog.text
        with pytest.raises(CogoError, match="different scores"):
            open_target(spec, "tensorrt", "cpu")


@pytest.mark.parametrize("wrong_at", [1, 5])
def test_a_back_end_that_is_wrong_at_one_batch_size_scores_nothing(
    wrong_at, install_double, data, surrogate_folder, tmp_path
):
    library, model = install_double("cpu"), write_linear_onnx(tmp_path, raw=True)
    library.distort = lambda result: -result if len(result) == wrong_at else result
    with pytest.raises(CogoError, match=f"clean images.*batch size {wrong_at}.*onnxruntime"):
        cogo.evaluate(
            data, surrogate_folder, "mim", model, tmp_path / "run", device="cpu", batch_size=5
        )
    assert not list(tmp_path.rglob("predictions/*"))


def test_the_checked_batches_are_one_image_a_full_one_and_a_ragged_one():
    assert [batch_sizes(n) for n in (1, 4, 64)] == [[1], [1, 4, 3], [1, 64, 33]]


def test_adversarial_images_are_checked_too_and_only_once(
    install_double, data, surrogate_folder, tmp_path
):
    library, model = install_double("cpu"), write_linear_onnx(tmp_path, raw=True)
    calls = []
    library.distort = lambda result: calls.append(1) or result
    cogo.evaluate(data, surrogate_folder, "noise", model, tmp_path / "a", device="cpu")
    with_check = len(calls)
    cogo.evaluate(data, surrogate_folder, "noise", model, tmp_path / "b", device="cpu")
    assert len(calls) - with_check < with_check

    library.distort = lambda result: -result if len(result) == 1 else result
    with pytest.raises(CogoError, match="adversarial images"):
        cogo.evaluate(data, surrogate_folder, "mim", model, tmp_path / "b", device="cpu")


def test_parity_compares_back_ends_and_names_the_images_that_differ(
    cogo, install_double, data, surrogate_folder, target_folder, tmp_path
):
    import json

    run = tmp_path / "run"
    models = "--surrogate", surrogate_folder, "--target", target_folder, "--device", "cpu"
    made = cogo("run", "--data", data, *models, "--attack", "mim", "--out", run, "--format", "json")
    (cell,) = json.loads(made.out)["cells"]
    library = install_double("cpu")
    both = "parity", run, *models[2:], "--backend", "torch", "--backend", "tensorrt"
    same = cogo(*both)
    assert (same.status, "the same class for every image" in same.out) == (0, True)

    library.distort = lambda result: -result if len(result) == 3 else result
    unlike = cogo(*both, "--format", "json")
    rows = json.loads(unlike.out)["rows"]
    assert unlike.status == 1
    assert [(row["attack"], row["batch_size"], len(row["differing"])) for row in rows] == [
        (attack, *found) for attack in (None, "mim") for found in ((1, 0), (4, 0), (3, 6))
    ]
    assert rows[3]["fooled"] == [cell["fooled"]] * 2
    assert rows[3]["clean_correct"] == [cell["clean_correct"]] * 2
    assert "two things" in cogo("parity", run, *models[2:]).err
    assert "could not differ" in cogo(*both[:-1], "torch").err
