"""CE, IS and whole attacks against the literal equations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import literal
from cogo_runtime.attacks import suppression
from cogo_runtime.attacks.cogo import Cogo
from cogo_runtime.attacks.gradient import draw_noise, sample_gradients
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.attacks.method import State
from cogo_runtime.attacks.presets import PRESETS, parse_attack
from cogo_runtime.attacks.randomness import ImageRandomness
from cogo_runtime.surrogate.sites import Site
from support import CPU, DISTILLED, make_images, make_surrogate, normalise, relative_error, tiny_vit

seeds = st.integers(0, 2**31)
SITE = Site("qkv", "qkv", query_key_share=2 / 3, distillation_token=1)
# Five pairs barely change a gradient, so a wrong rule would pass unnoticed at the defaults.
STRONG = "pairs=60,alpha=0.3"


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def rule_of(preset, kind):
    return next(rule for rule in preset.build().rules if isinstance(rule, kind))


def test_defaults_are_the_specified_constants():
    no_extras = {"view": "none", "rule": "none", "loss": "cross-entropy"}
    specified = no_extras | {
        "enhancement": "on",
        "suppression": "on",
        "sites": "qkv",
        "energy": "max",
        "mask": "spectrum",
        "input_range": "unit",
        "steps": 10,
        "samples": 20,
        "step_scale": 1.5,
        "momentum": 1,
        "gamma": 1,
        "sigma": 16 / 255,
        "mask_floor": 0.5,
        "mask_spread": 1,
        "mask_ramp": 0.5,
        "dct": "unnormalised",
        "pairs": 5,
        "alpha": 0.1,
        "beta_mi": 0.5,
        "beta_corr": 0.7,
        "bins": 10,
        "min_weight": 0.1,
        "distillation": 0.1,
        "attention_damping": 0.5,
        "mlp_damping": 0.5,
    }
    assert parse_attack("cogo").model_dump() == specified
    undamped = {"distillation": "adaptive", "attention_damping": 1, "mlp_damping": 1}
    assert parse_attack("cogo-literal").model_dump() == specified | undamped
    loop = {"steps": 10, "samples": 1, "step_scale": 1, "momentum": 1}
    assert parse_attack("mim").model_dump() == no_extras | loop


@given(
    seed=seeds,
    height=st.integers(2, 12),
    width=st.integers(2, 12),
    preset=st.builds(
        Cogo,
        gamma=st.floats(-1, 2),
        sigma=st.floats(0, 1),
        mask_floor=st.floats(0, 1),
        mask_spread=st.floats(0, 2),
        mask_ramp=st.floats(0, 1),
        dct=st.sampled_from(["unnormalised", "orthonormal"]),
        energy=st.sampled_from(["max", "log", "dc", "ac"]),
        mask=st.sampled_from(["spectrum", "pixels"]),
        input_range=st.sampled_from(["unit", "signed"]),
    ),
)
def test_commonality_enhancement(seed, height, width, preset):
    (view,) = preset.build().views
    images = random(seed, 2, 3, height, width).sigmoid()
    generator = torch.Generator().manual_seed(seed)
    draws = torch.stack([view.draw(generator, 2, images.shape[1:]) for _ in images]).double()
    actual = view(images[:, None], draws, None)
    for image, sample in np.ndindex(2, 2):
        expected = literal.enhance(images[image].numpy(), *draws[image, sample].numpy(), preset)
        np.testing.assert_allclose(actual[image, sample], expected, atol=1e-10)


def test_enhancement_draws_normal_noise_and_a_uniform_mask():
    (view,) = Cogo().build().views
    normal, uniform = view.draw(torch.Generator().manual_seed(0), 20, (3, 32, 32)).unbind(1)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.02)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((0, 0.5, 1), abs=0.01)


@given(
    seed=seeds,
    scale=st.sampled_from([1e-20, 1.0, 1e6]),
    preset=st.builds(
        Cogo,
        pairs=st.integers(2, 20),
        alpha=st.floats(0.05, 0.6),
        beta_mi=st.sampled_from([0.5, 0.93, 1.07]),
        beta_corr=st.sampled_from([0.3, 0.7, 1.2]),
        bins=st.integers(2, 12),
        min_weight=st.floats(0, 0.5),
    ),
)
def test_redundancy_suppression(seed, scale, preset):
    rule = rule_of(preset, suppression.RedundancySuppression)
    gradient = scale * random(seed, 3, 40, 4) @ random(seed + 1, 4, 12)
    gradient[:, :, 0] = 0
    draws = random(seed + 2, 3, rule.draws).sigmoid()
    actual = rule(gradient, SITE, draws)
    for image in range(3):
        pairs = literal.pairs_from(draws[image].tolist(), 12)
        expected = literal.suppress_redundant(gradient[image].numpy(), pairs, preset)
        np.testing.assert_allclose(actual[image], expected, rtol=1e-9)


@given(seed=seeds, bins=st.integers(2, 20))
def test_information_and_correlation_in_float32(seed, bins):
    first = 1e-25 * random(seed, 197)
    second = first + 1e-25 * random(seed + 1, 197)
    scaled = [suppression.to_unit_range(series.float()) for series in (first, second)]
    information = literal.mutual_information(first.numpy(), second.numpy(), bins)
    correlation = literal.correlation(first.numpy(), second.numpy())
    assert suppression.mutual_information(*scaled, bins) == pytest.approx(information, abs=1e-5)
    assert suppression.absolute_correlation(*scaled) == pytest.approx(correlation, abs=1e-5)


def test_pairs_are_two_different_channels_and_cover_them_all():
    draws = torch.rand(5000, 2, generator=torch.Generator().manual_seed(0))
    draws[0], draws[1] = 0, 1 - 2**-24
    pairs = {tuple(pair) for pair in suppression.channel_pairs(draws, 6)[:, :, 0].tolist()}
    assert pairs == {(i, j) for i in range(6) for j in range(6) if i != j}


@given(seed=seeds, factor=st.just("adaptive") | st.floats(0, 0.99))
def test_distillation_suppression(seed, factor):
    preset = Cogo(distillation=factor)
    rule = rule_of(preset, suppression.DistillationSuppression)
    gradient = random(seed, 3, 6, 12)
    for image, actual in zip(gradient, rule(gradient, SITE, torch.empty(3, 0)), strict=True):
        np.testing.assert_allclose(actual, literal.suppress_additional(image.numpy(), preset))
    assert torch.equal(rule(gradient, Site("qkv", "qkv"), torch.empty(3, 0)), gradient)


@given(seed=seeds)
def test_loss_is_cross_entropy(seed):
    logits, labels = 3 * random(seed, 5, 7), torch.arange(5)
    expected = F.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(cross_entropy(logits, labels), expected)


def literal_samples(model, surrogate, preset, noise, image, x, label):
    attack = preset.build()
    index = attack.rules.index(rule_of(preset, suppression.RedundancySuppression))
    gradients = []
    for sample in range(preset.samples):
        view = literal.enhance(x, *noise.views[0][image, sample].double().numpy(), preset)
        draws = noise.rules[index][image, sample].tolist()
        gradients.append(literal.edited_gradient(model, view, label, draws, preset))
    return np.stack(gradients)


@pytest.mark.parametrize("method", ["cogo", "cogo-literal"])
@pytest.mark.parametrize("architecture", ["vit_tiny_patch16_224", DISTILLED])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    # In 16 bits, a pair near its threshold can land on the other side of it.
    [(torch.float64, 1e-9), (torch.float32, 1e-4), (torch.bfloat16, 0.2), (torch.float16, 0.2)],
)
def test_a_steps_gradient_on_every_path(method, architecture, dtype, tolerance):
    model = tiny_vit(architecture)
    surrogate = make_surrogate(model, dtype)
    preset = parse_attack(f"{method}:samples=2,{STRONG}")
    attack, pixels, labels = preset.build(), make_images(2), torch.tensor([3, 7])
    noise = draw_noise(attack, surrogate, ImageRandomness(pixels, 0, CPU), 0, pixels.shape[1:])
    wide = torch.promote_types(dtype, torch.float32)
    noise = type(noise)((noise.views[0].to(wide),), noise.rules)

    actual = sample_gradients(attack, surrogate, pixels.to(wide) / 255, labels, noise, 2).image
    no_suppression = preset.model_copy(update={"alpha": 0.0})
    for image in range(2):
        arguments = noise, image, pixels[image].numpy() / 255, int(labels[image])
        expected, unsuppressed = (
            torch.from_numpy(literal_samples(model, surrogate, each, *arguments))
            for each in (preset, no_suppression)
        )
        assert relative_error(actual[image], expected) < tolerance
        assert relative_error(actual[image], unsuppressed) > 0.4


@pytest.mark.parametrize("architecture", ["vit_tiny_patch16_224", DISTILLED])
@pytest.mark.parametrize("settings", ["steps=1", f"steps=4,momentum=0.8,{STRONG}"])
def test_whole_cogo_attack(architecture, settings):
    model = tiny_vit(architecture)
    surrogate = make_surrogate(model)
    preset = parse_attack(f"cogo:samples=3,{settings}")
    pixels = make_images(1)

    def gradient_at(step, x):
        randomness = ImageRandomness(pixels, 5, CPU)
        noise = draw_noise(preset.build(), surrogate, randomness, step, pixels.shape[1:])
        return literal_samples(model, surrogate, preset, noise, 0, x, 4).mean(0)

    expected = literal.momentum_attack(pixels[0].numpy(), 8, preset, gradient_at)
    actual = attack_images(preset.build(), surrogate, pixels, torch.tensor([4]), 8, 5, 2)
    assert (actual[0].numpy() != expected).mean() < 0.002


def test_whole_mim_attack():
    model, preset, pixels = tiny_vit().double(), parse_attack("mim"), make_images(2)

    def gradient_at(step, x):
        image = torch.tensor(x[None], requires_grad=True)
        F.cross_entropy(model(normalise(model, image)), torch.tensor([2])).backward()
        return image.grad[0].numpy()

    labels = torch.tensor([2, 2])
    actual = attack_images(preset.build(), make_surrogate(model), pixels, labels, 8, 0, 2)
    for clean, adversarial in zip(pixels.numpy(), actual.numpy(), strict=True):
        assert (
            adversarial != literal.momentum_attack(clean, 8, preset, gradient_at)
        ).mean() < 0.002


@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"noise", "mim", "pgd"}))
def test_views_and_rules_stay_on_the_device(method):
    """Meta tensors hold no values, so any trip to the host raises."""
    attack = parse_attack(method).build()
    for rule in attack.rules:
        shape = (4, 18, 18, 2) if rule.kind == "attention" else (4, 18, 12)
        gradient = torch.empty(shape, device="meta", dtype=torch.bfloat16)
        site, draws = replace(SITE, kind=rule.kind), torch.empty(4, rule.draws, device="meta")
        edited = rule.for_pass()(gradient, site, draws)
        assert (edited.shape, edited.dtype, edited.is_meta) == (shape, gradient.dtype, True)
    images = torch.empty(2, 5, 3, 32, 32, device="meta")
    state = State(
        images[:, :1], images[:, :1], 1, 0.1, images, {SITE: torch.empty(2, 4, 4, device="meta")}
    )
    for view in attack.views:
        draws = torch.stack([view.draw(torch.Generator(), 5, images.shape[2:])] * 2).to("meta")
        viewed = view(images, draws, state)
        assert (viewed.shape, viewed.is_meta) == (images.shape, True)


def test_a_gradient_pass_reads_no_value_on_the_host():
    called = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            called.add(operator.overloadpacket.__name__)
            return operator(*args, **kwargs or {})

    surrogate, pixels = make_surrogate(tiny_vit(DISTILLED)), make_images(2)
    attack = parse_attack("cogo:samples=2,distillation=adaptive").build()
    with Recorder():
        noise = draw_noise(attack, surrogate, ImageRandomness(pixels, 0, CPU), 0, pixels.shape[1:])
        sample_gradients(attack, surrogate, pixels / 255, torch.tensor([0, 1]), noise, 2)
    assert "scatter_add" in called
    assert not called & {"_local_scalar_dense", "nonzero", "masked_select", "equal"}
