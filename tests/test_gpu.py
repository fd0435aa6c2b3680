"""The CUDA path against the CPU's."""

from dataclasses import replace

import pytest
import torch

import cogo_runtime as cogo
from cogo_runtime.attacks import acceleration, graphs
from cogo_runtime.attacks.gradient import Noise, draw_noise, sample_gradients
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.presets import PRESETS, build_attack, parse_attack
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
    sample_gradients(*arguments)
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


def operator_by_operator(monkeypatch, *arguments):
    with monkeypatch.context() as patch:
        patch.setattr(acceleration, "_has_graphs", lambda device: False)
        return attack_images(*arguments)


def share_different(first, second):
    return float((first != second).float().mean())


@pytest.mark.parametrize("method", [name for name in PRESETS if name != "noise"])
def test_a_captured_step_makes_the_same_images(method, monkeypatch):
    attack, surrogate = build_attack(method), make_surrogate(tiny_vit(DISTILLED), device=CUDA)
    attack = replace(attack, steps=3, samples=min(attack.samples, 2))
    for seed, levels in ((0, 8), (1, 3)):  # the second call replays the first one's graph
        pixels, labels = make_images(6, seed=seed), torch.arange(6) + seed
        arguments = attack, surrogate, pixels, labels, levels, seed, 2 * attack.samples
        actual = attack_images(*arguments)
        assert surrogate.kept["step"]._run.__name__ == "replay"
        assert share_different(actual, operator_by_operator(monkeypatch, *arguments)) < 0.002


@pytest.mark.parametrize("method", ["cogo:pairs=60,alpha=0.3,samples=2", "att", "tgr:view=bsr"])
def test_a_compiled_step_makes_the_same_images(method, monkeypatch):
    attack = replace(build_attack(method), steps=2)
    surrogate = make_surrogate(tiny_vit(DISTILLED), device=CUDA)
    arguments = surrogate, make_images(5), torch.arange(5), 8, 0, 3 * attack.samples
    actual = attack_images(attack, *arguments, compiling="required")
    assert surrogate.kept["step"]._run.__name__ == "replay"
    assert share_different(actual, operator_by_operator(monkeypatch, attack, *arguments)) < 0.01
    assert share_different(actual, attack_images(replace(attack, rules=()), *arguments)) > 0.05


def test_a_function_that_waits_for_the_gpu_is_not_captured():
    values = [torch.ones(3, device=CUDA)]
    assert graphs.captured(lambda x: [x * x.sum().item()], values) is None
    assert graphs.captured(lambda x: [x + torch.ones(3).to(CUDA)], values) is None
    assert graphs.captured(lambda x: [x * x.sum()], values)(2 * values[0])[0].tolist() == [12] * 3
