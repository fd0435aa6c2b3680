"""The CUDA path against the CPU's."""

from dataclasses import replace

import pytest
import torch

import cogo_runtime as cogo
from cogo_runtime.attacks.gradient import Noise, draw_noise, sample_gradients
from cogo_runtime.attacks.presets import parse_attack
from cogo_runtime.attacks.randomness import ImageRandomness
from support import CPU, DISTILLED, make_images, make_surrogate, normalise, relative_error, tiny_vit

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize(
    "method",
    [
        "cogo:pairs=60,alpha=0.3,distillation=adaptive",
        *("att", "bsr", "dim:view=tim,rule=tgr", "gns-hfa", "pna", "sini"),
    ],
)
def test_the_gradient_equals_the_cpus_and_never_waits_for_the_device(method):
    attack = replace(parse_attack(method).build(), samples=2)
    model, pixels, labels = tiny_vit(DISTILLED), make_images(2), torch.tensor([3, 7])
    on_cpu, on_gpu = make_surrogate(model), make_surrogate(model, device=CUDA)
    noise = draw_noise(attack, on_cpu, ImageRandomness(pixels, 0, CPU), 0, pixels.shape[1:])
    expected = sample_gradients(attack, on_cpu, pixels / 255, labels, noise, 2).image

    moved = Noise(*(tuple(x.to(CUDA) for x in part) for part in (noise.views, noise.rules)))
    arguments = attack, on_gpu, pixels.to(CUDA) / 255, labels.to(CUDA), moved, 2
    sample_gradients(*arguments)  # the first call uploads the DCT matrices
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = sample_gradients(*arguments).image
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert relative_error(actual.cpu(), expected) < 1e-3


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("home", [CPU, CUDA])
def test_attacks_succeed_and_return_to_the_callers_device(precision, home):
    model, pixels = tiny_vit(), make_images(20)
    adversarial = cogo.attack(pixels.to(home), None, model, device="cuda", precision=precision)
    assert adversarial.device == home
    assert (adversarial.cpu().int() - pixels).abs().max() == 8
    before, after = (
        model(normalise(model, x.cpu() / 255)).argmax(1) for x in (pixels, adversarial)
    )
    assert (before != after).sum() >= 15


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_targets_answer_as_on_the_cpu(backend, data, surrogate_folder, target_folder, tmp_path):
    on_gpu = cogo.evaluate(
        data, surrogate_folder, "mim", target_folder, tmp_path / "run", backend=backend
    )
    assert on_gpu.run.targets[str(target_folder)].device == "cuda"
    on_cpu = cogo.score(tmp_path / "run", target_folder, device="cpu", backend="torch")
    assert on_gpu.cells[0].adversarial_wrong == on_cpu.cells[0].adversarial_wrong
