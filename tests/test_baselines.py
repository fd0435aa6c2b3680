"""Each baseline against its formula."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import literal
import literal_baselines as slow
from cogo_runtime.attacks.gradient import draw_noise, first_state, sample_gradients
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.neighbours import NoisyNeighbours, RandomOperators
from cogo_runtime.attacks.presets import PRESETS, build_attack, parse_attack
from cogo_runtime.attacks.randomness import ImageRandomness
from cogo_runtime.attacks.regularisation import scale_extremes
from cogo_runtime.attacks.shuffle import ShuffleAndRotate
from cogo_runtime.attacks.views import GradientBlur, ResizeAndPad
from support import CPU, DISTILLED, make_images, make_surrogate, relative_error, tiny_vit

SETTINGS = {
    "pgd": "pgd:",
    "mim": "mim:",
    "dim": "dim:samples=3,",
    "tim": "tim:",
    "sini": "sini:",
    "ssa": "ssa:samples=2,",
    "bsr": "bsr:samples=2,",
    "mef": "mef:samples=3,",
    "ops": "ops:samples=4,neighbours=2,",
    "pna": "pna:patch_size=8,",
    "tgr": "tgr:",
    "gns-hfa": "gns-hfa:samples=2,",
    "att": "att:patch_size=8,",
    "tgr+dim+tim": "tgr:view=tim+dim,samples=2,",
}
# Four blocks, so that ATT closes the attention of some and not of others.
MODELS = {name: tiny_vit(name, depth=4) for name in ("vit_tiny_patch16_224", DISTILLED)}
PIXELS, LABELS = make_images(2), torch.tensor([3, 7])
seeds = st.integers(0, 2**31)


def disagreement(method, reference, architecture, steps, goals=None):
    """The largest share of an image's values on which the product and the formula differ."""
    model, attack = MODELS[architecture], build_attack(f"{SETTINGS[method]}steps={steps}")
    surrogate = make_surrogate(model, torch.float64)
    targeted = goals is not None
    labels = goals if targeted else LABELS
    actual = attack_images(attack, surrogate, PIXELS, labels, 12, 5, 64, targeted=targeted)
    shares = []
    for index, pixels in enumerate(PIXELS):
        randomness = ImageRandomness(pixels[None], 5, CPU)

        def draws_at(step, randomness=randomness):
            noise = draw_noise(attack, surrogate, randomness, step, PIXELS.shape[1:])
            return zip(*(each[0] for each in noise.views), strict=True) if noise.views else [[None]]

        start = attack.start and attack.start(*randomness.generators("start"), pixels.shape)
        goal = int(goals[index]) if targeted else None
        arguments = model, pixels, int(LABELS[index]), 12, steps, draws_at, start, goal
        shares.append((actual[index] != slow.attack(reference, *arguments)).float().mean())
    return max(shares)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.parametrize("method", SETTINGS)
def test_a_method_follows_its_formula(method, architecture, steps):
    # Where two steps cancel, the sign of PNA's norm gradient is that of a rounding error.
    assert disagreement(method, method, architecture, steps) < 0.002


@pytest.mark.parametrize("method", sorted(SETTINGS.keys() - {"mim"}))
def test_the_comparison_would_notice_a_method_that_is_only_mim(method):
    assert disagreement(method, "mim", DISTILLED, 3) > 0.03


@pytest.mark.parametrize("method", ["mim", "pna"])
def test_a_targeted_attack_descends_the_goals_loss(method):
    assert disagreement(method, method, DISTILLED, 3, goals=torch.tensor([1, 0])) < 0.001


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.parametrize("method", ["tgr", "att", "gns-hfa", "pna"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
def test_rules_give_their_formulas_gradient(method, architecture, dtype, tolerance):
    """Signs alone would hide a slightly wrong factor, such as ATT's adaptive one."""
    model = MODELS[architecture]
    surrogate, rules = make_surrogate(model, dtype), build_attack(method).rules
    attack, images = build_attack("mim").extended("rules", rules=rules), PIXELS.to(dtype) / 255
    noise = draw_noise(attack, surrogate, ImageRandomness(PIXELS, 0, CPU), 0, PIXELS.shape[1:])
    actual = sample_gradients(attack, surrogate, images, LABELS, noise, 1).image[:, 0]
    for image, label, ours in zip(images, LABELS, actual, strict=True):
        edits = {"tgr": slow.tgr_edit, "gns-hfa": slow.gns_edit, "pna": slow.pna_edit}
        edit = edits.get(method) or slow.att_edit(4)
        assert relative_error(ours, formula_gradient(model, image, label, edit)) < tolerance


def formula_gradient(model, image, label, edit):
    leaf = image.double().clone().requires_grad_()
    logits, _ = slow.forward(copy.deepcopy(model).double(), leaf, edit)
    return torch.autograd.grad(torch.nn.functional.cross_entropy(logits, label[None]), leaf)[0]


@pytest.mark.parametrize("architecture", MODELS)
def test_atts_importance_map(architecture):
    model, attack = MODELS[architecture], build_attack("att:patch_size=8")
    surrogate, images = make_surrogate(model, torch.float64), PIXELS.double() / 255
    noise = draw_noise(attack, surrogate, ImageRandomness(PIXELS, 0, CPU), 0, PIXELS.shape[1:])
    (tokens,) = first_state(attack, surrogate, images, noise).attribution.values()
    actual = attack.views[0]._importance(tokens, images.shape[2:])
    for image, ours in zip(images, actual, strict=True):
        expected = slow.att_importance(copy.deepcopy(model).double(), image, 8)
        torch.testing.assert_close(ours[0], expected)


@pytest.mark.parametrize("kind", ["attention", "proj", "mlp"])
def test_suppression_at_other_sites(kind):
    model = MODELS["vit_tiny_patch16_224"]
    settings = "enhancement=off,samples=1,attention_damping=1,mlp_damping=1,alpha=0.3,pairs=3"
    preset = parse_attack(f"cogo:{settings},sites={kind}")
    attack, surrogate = preset.build(), make_surrogate(model, torch.float64)
    noise = draw_noise(attack, surrogate, ImageRandomness(PIXELS, 0, CPU), 0, PIXELS.shape[1:])
    actual = sample_gradients(attack, surrogate, PIXELS.double() / 255, LABELS, noise, 1).image[
        0, 0
    ]

    def edit(site, block, g):
        if site != kind:
            return g
        flat = g.reshape(len(g), -1).T if kind == "attention" else g
        pairs = literal.pairs_from(noise.rules[0][0, 0, block].tolist(), flat.shape[1])
        edited = literal.suppress_redundant(flat, pairs, preset)
        return edited.T.reshape(g.shape) if kind == "attention" else edited

    image = PIXELS[0].double() / 255
    assert relative_error(actual, formula_gradient(model, image, LABELS[0], edit)) < 1e-9
    assert relative_error(actual, formula_gradient(model, image, LABELS[0], None)) > 0.05


@given(seed=seeds, attention=st.booleans(), tokens=st.integers(1, 6), factor=st.floats(0, 1))
def test_the_extreme_set_with_ties_and_overlaps(seed, attention, tokens, factor):
    kind, shape = ("attention", (2, tokens, 5, 3)) if attention else ("qkv", (2, tokens, 4))
    gradient = torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed)).double()
    factors = torch.tensor([factor, 0.5], dtype=torch.float64)
    actual = scale_extremes(gradient, factors, damping=0.3) / 0.3
    if attention:
        gradient, actual = gradient.movedim(-1, 1), actual.movedim(-1, 1)
    for image, ours, own_factor in zip(gradient.numpy(), actual, factors.tolist(), strict=True):
        np.testing.assert_allclose(ours, slow.scaled_extremes(kind, image, own_factor), atol=1e-12)


def viewed(view, seed, height, width):
    generator = torch.Generator().manual_seed(seed)
    image = torch.rand(3, height, width, generator=generator, dtype=torch.float64)
    draws = view.draw(generator, 3, image.shape)
    return image, zip(draws, view(image[None, None], draws[None], None)[0], strict=True)


@given(
    seed=seeds,
    size=st.tuples(st.integers(8, 40), st.integers(8, 40)),
    settings=st.sampled_from([(1.1, 0.5, "bilinear"), (1.7, 1, "bilinear"), (0.6, 1, "nearest")]),
)
def test_dims_view_at_any_size(seed, size, settings):
    image, samples = viewed(ResizeAndPad(*settings), seed, *size)
    for draws, actual in samples:
        torch.testing.assert_close(actual, slow.resize_and_pad(image, draws, *settings))


@given(
    seed=seeds,
    size=st.tuples(st.integers(8, 40), st.integers(8, 40)),
    blocks=st.integers(1, 4),
    degrees=st.sampled_from([0, 24, 180]),
)
def test_bsrs_view_at_any_size(seed, size, blocks, degrees):
    image, samples = viewed(ShuffleAndRotate(blocks, degrees), seed, *size)
    for draws, actual in samples:
        torch.testing.assert_close(actual, slow.shuffle_and_rotate(image, draws, blocks, degrees))


@given(st.integers(1, 100), st.integers(1, 100), st.sampled_from([3, 15, 41, 71]))
def test_tims_blur_at_any_size(height, width, size):
    torch.manual_seed(height)
    images, pull = torch.randn(2, 1, 1, 3, height, width, dtype=torch.float64)
    viewed = GradientBlur(size)(images.requires_grad_(), None, None)
    (gradient,) = torch.autograd.grad(viewed, images, pull)
    assert viewed.equal(images)
    assert relative_error(gradient[0, 0], slow.blur(pull[0, 0].numpy(), size)) < 1e-12


def test_pgd_starts_uniformly_and_patchout_keeps_130_of_196():
    start = build_attack("pgd").start(torch.Generator().manual_seed(0), (3, 64, 64))
    assert (start.min(), start.abs().mean(), start.max()) == pytest.approx((-1, 0.5, 1), abs=0.01)
    (view,) = build_attack("pna").views
    draws = view.draw(torch.Generator().manual_seed(0), 4, (3, 224, 224))
    assert view._kept(draws[None], None).sum((2, 3, 4)).tolist() == [[130] * 4]


def test_gradient_passes_at_the_defaults():
    passes = {name: build_attack(name).gradient_passes for name in PRESETS}
    assert passes == {
        **dict.fromkeys(["cogo-plus", "cogo", "cogo-literal", "gns-hfa", "ssa", "bsr"], 200),
        **dict.fromkeys(["tgr", "pna", "dim", "tim", "mim", "pgd"], 10),
        **{"ops": 9010, "mef": 400, "sini": 50, "att": 11, "noise": 0},
    }


@pytest.mark.parametrize("method", SETTINGS)
def test_the_passes_reported_are_the_passes_made(method):
    attack, surrogate = build_attack(f"{SETTINGS[method]}steps=2"), make_surrogate(tiny_vit())
    made, reported, logits = [], [], surrogate.logits
    surrogate.logits = lambda images: made.append(len(images)) or logits(images)
    attack_images(attack, surrogate, PIXELS, LABELS, 8, 0, 3, reported.append)
    assert sum(made) == sum(reported) == 2 * attack.gradient_passes


@pytest.mark.parametrize("size", [(32, 32), (30, 44)])
def test_every_operator_of_ops(size):
    view, image = RandomOperators(), make_images(1, size).double() / 255
    draws = view.draw(torch.Generator().manual_seed(0), 120, image.shape[1:])
    assert draws[..., 0].unique().tolist() == list(range(31))
    for actual, own in zip(view(image[:, None], draws[None], None)[0], draws, strict=True):
        # A turn may land halfway between two pixels.
        assert (actual - slow.operators(image[0], own)).abs().median() < 1e-9
        assert ((actual - slow.operators(image[0], own)).abs() > 1e-6).float().mean() < 0.02


def test_ops_shares_noise_of_six_radii_among_its_samples():
    draws = NoisyNeighbours(60).draw(torch.Generator().manual_seed(0), 121, (3, 16, 16))
    assert not draws[0].any()
    assert draws[1:61].equal(draws[61:])
    assert (2 * draws[1:].abs().amax((1, 2, 3))).ceil().unique().tolist() == [1, 2, 3, 4, 5, 6]


def test_mefs_memory_follows_each_sample_through_a_split_batch():
    attack, surrogate = build_attack("mef:samples=3,steps=3"), make_surrogate(tiny_vit())
    whole, split = (attack_images(attack, surrogate, PIXELS, LABELS, 8, 0, n) for n in (6, 2))
    assert whole.equal(split)
