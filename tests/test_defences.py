"""Defences in front of a target."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import cogo_runtime
from cogo_engine.defences import BitDepth, ResizeAndPad, defend
from cogo_runtime import CogoError
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from graphs import PIXELS, STATISTICS, linear_scores, write_linear_onnx, write_toml
from tints import TintModel, write_tint_target, write_tints


def load(folder, defences):
    write_linear_onnx(folder)
    text = f'model = "linear.onnx"\n{STATISTICS}defences = {defences}\n'
    return open_target(resolve_spec(write_toml(folder, text)), "auto", "cpu")


def recompressed(image, quality):
    file = io.BytesIO()
    Image.fromarray(image.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=quality)
    return torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)


@pytest.mark.parametrize(
    "defences",
    [
        '["jpeg:quality=50", "bit-depth:bits=3"]',
        '["JPEG: quality=50", "bit_depth:bits=3"]',
        '[{kind = "jpeg", quality = 50}, {kind = "bit-depth", bits = 3}]',
    ],
)
def test_defences_run_in_order_before_the_preprocessing(tmp_path, defences):
    expected = torch.stack([recompressed(image, 50) for image in PIXELS])
    expected = ((expected / 255 * 7).round() / 7 * 255).round().byte()
    found = load(tmp_path, defences)(PIXELS).cpu()
    np.testing.assert_allclose(found, linear_scores(expected), atol=1e-3)


@pytest.mark.parametrize("bits", range(1, 8))
def test_bit_depth_leaves_that_many_levels(bits):
    levels = np.unique(BitDepth(bits=bits)(np.arange(256, dtype=np.uint8)))
    assert (len(levels), levels[0], levels[-1]) == (2**bits, 0, 255)


def test_resize_and_pad_is_drawn_for_each_picture_and_repeats():
    images = (torch.arange(40, dtype=torch.uint8) + 1).view(-1, 1, 1, 1).repeat(1, 3, 20, 40)
    padded = defend(images, [ResizeAndPad(ratio=1.5)])
    assert padded.shape == (40, 3, 30, 60)
    widths = (padded[:, 0] > 0).any(1).sum(1)
    assert 40 <= widths.min() < 44 < 56 < widths.max() <= 60
    assert len(set((padded[:, 0] > 0).any(1).int().argmax(1).tolist())) > 5
    assert defend(images[7:8], [ResizeAndPad(ratio=1.5)]).equal(padded[7:8])


@pytest.mark.parametrize("defence", ["jpg", "jpeg:quality=0", "jpeg:qualty=5"])
def test_a_wrong_defence_is_named(tmp_path, defence):
    with pytest.raises(CogoError, match=f"target.toml.*'{defence}'.*jpeg:quality=1..100"):
        load(tmp_path, repr(defence))


def test_a_defended_target_is_never_mixed_with_the_plain_one(tmp_path):
    data, target = write_tints(tmp_path / "data", 12), write_tint_target(tmp_path)
    options = {
        "targets": target,
        "attacks": "mim:steps=1",
        "out": tmp_path / "run",
        "progress": False,
    }
    cogo_runtime.evaluate(data, TintModel(), **options)
    write_tint_target(tmp_path, settings='defences = "resize-pad"')
    with pytest.raises(CogoError, match="other weights, code or preprocessing"):
        cogo_runtime.evaluate(data, TintModel(), **options)
    assert cogo_runtime.evaluate(data, TintModel(), **options | {"out": tmp_path / "other"}).cells
