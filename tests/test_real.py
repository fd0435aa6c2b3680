"""Pretrained weights, real photographs and other people's ONNX files."""

import pytest
import torch

import cogo_runtime
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from opened_data import open_data
from support import SHARED_DATA

pytestmark = pytest.mark.real

IMAGES = SHARED_DATA / "imagenet-320"
VIT_S = "vit_small_patch16_224.augreg_in21k_ft_in1k"


def test_cogo_fools_its_surrogate_and_transfers_where_noise_does_not():
    attacks = ["noise", "cogo:samples=1,steps=5"]
    report = cogo_runtime.evaluate(IMAGES, VIT_S, attacks, [VIT_S, "resnet18"], limit=20)
    noise_white, noise_transfer, cogo_white, cogo_transfer = report.cells
    assert min(cell.clean_correct for cell in report.cells) >= 17
    assert (cogo_white.white_box, cogo_transfer.target) == (True, "resnet18.a1_in1k")
    assert noise_white.asr < 0.2 < 0.9 < cogo_white.asr
    assert cogo_transfer.fooled >= noise_transfer.fooled + 3


@pytest.mark.parametrize("method", ["mim:steps=3", "cogo:steps=2,samples=3"])
def test_an_image_gets_the_same_bytes_in_any_company(method):
    folder = open_data(IMAGES, limit=5)
    pixels = torch.from_numpy(folder.load(slice(None), (224, 224)))
    first, second = (
        cogo_runtime.attack(pixels[order], None, VIT_S, method, batch_size=9)[order.index(0)]
        for order in ([0, 1, 2], [3, 4, 0])
    )
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("file", "settings", "top_1"),
    [
        (
            "mobilenetv2-12-int8.onnx",
            "mean = [0.485, 0.456, 0.406]\nstd = [0.229, 0.224, 0.225]",
            95,
        ),
        ("mobilenet_v1_0.25_128_quant.onnx", "class_offset = 1", 57),
    ],
)
def test_other_peoples_onnx_files_reach_their_known_accuracy(file, settings, top_1, tmp_path):
    toml = tmp_path / "target.toml"
    toml.write_text(f"model = '{SHARED_DATA / 'onnx' / file}'\n{settings}")
    (cell,) = cogo_runtime.evaluate(IMAGES, VIT_S, "noise", toml, limit=100).cells
    # Quantised kernels round differently from one CPU to another.
    assert cell.clean_correct == pytest.approx(top_1, abs=4)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("legacy_mnist_no_opset.onnx", "current opset"),
        ("mobilenet_v1_0.25_128_quant.onnx", "class_offset = 1"),
    ],
)
def test_onnx_files_that_would_mislead_are_refused(file, message):
    with pytest.raises(cogo_runtime.CogoError, match=message):
        cogo_runtime.evaluate(IMAGES, VIT_S, "noise", SHARED_DATA / "onnx" / file, limit=1)


def test_a_swapped_channel_order_is_caught_though_most_answers_stay_right(tmp_path):
    toml = tmp_path / "target.toml"
    statistics = "mean = [0.406, 0.456, 0.485]\nstd = [0.225, 0.224, 0.229]"
    model = SHARED_DATA / "onnx" / "mobilenetv2-12-int8.onnx"
    toml.write_text(f"model = '{model}'\nchannels = 'bgr'\n{statistics}")
    with pytest.raises(cogo_runtime.CogoError, match="red and blue swapped"):
        cogo_runtime.evaluate(IMAGES, VIT_S, "noise", toml, skip=160, limit=100)


def test_the_mnist_file_reads_a_drawn_digit(tmp_path):
    """It has a fixed batch, one channel, and weights among its inputs."""
    toml = tmp_path / "target.toml"
    model = SHARED_DATA / "onnx" / "mnist_winml.onnx"
    toml.write_text(f"model = '{model}'\npixel_range = 255\nmean = 0\nstd = 1")
    drawn = torch.zeros(2, 3, 56, 56, dtype=torch.uint8)
    drawn[0, :, 10:46, 26:31] = 255
    distance = torch.hypot((torch.arange(56.0)[:, None] - 28) / 17, (torch.arange(56.0) - 28) / 12)
    drawn[1, :, (distance - 1).abs() < 0.17] = 255
    assert open_target(resolve_spec(toml), "auto", "cpu")(drawn).argmax(1).tolist() == [1, 0]
