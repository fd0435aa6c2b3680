"""cogo-plus against its ten lines in docs/cogo-plus.md, and the tool that tunes it."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cogo_runtime as cogo
import literal_baselines as slow
import plot_budgets
import search_attacks
from cogo_runtime.attacks.gradient import draw_noise
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.randomness import ImageRandomness
from support import CPU, make_images, make_surrogate, normalise, tiny_vit, write_folder

MODEL, PIXELS, LABELS = tiny_vit(depth=4), make_images(2), torch.tensor([3, 7])


def jittered(x, draws):
    zoom, down, across, contrast, brightness = (2 * draws.double() - 1).tolist()
    toned = (x - 0.5) * math.exp(0.15 * contrast) + 0.25 * brightness
    scale = math.exp(0.25 * zoom)
    matrix = [[scale, 0, 2 * 0.1 * across], [0, scale, 2 * 0.1 * down]]
    grid = F.affine_grid(torch.tensor([matrix], dtype=x.dtype), [1, *x.shape], align_corners=False)
    return F.grid_sample(toned[None], grid, align_corners=False)[0] + 0.5


def damped(kind, block, g):
    tilt = math.exp(0.3 * (2 * block / 3 - 1))
    return g * {"attention": 0.55, "qkv": 0.7 * tilt, "mlp": 0.65 / tilt}.get(kind, 1)


def formula(pixels, label, levels, all_draws):
    model, x, eps, n = copy.deepcopy(MODEL).double(), pixels.double() / 255, levels / 255, 12
    delta, m, mean = torch.zeros_like(x), 0, None
    for draws in all_draws:
        leaf = (x + delta).requires_grad_()
        logits, _ = slow.forward(model, jittered(leaf, draws), damped)
        (g,) = torch.autograd.grad(F.cross_entropy(logits, label[None]), leaf)
        m = 0.85 * m + g / g.abs().mean()
        delta = (delta + 1.5 * eps / math.sqrt(n) * m.sign()).clamp(-eps, eps)
        delta = (x + delta).clamp(0, 1) - x
        mean = delta if mean is None else mean + (delta - mean) / (n / 4)
    return ((x + (2 * mean).clamp(-eps, eps)).clamp(0, 1) * 255).round().byte()


def disagreement(settings):
    attack = cogo.build_attack(f"cogo-plus:passes=12{settings}")
    surrogate = make_surrogate(MODEL, torch.float64)
    randomness = ImageRandomness(PIXELS, 5, CPU)
    noises = [draw_noise(attack, surrogate, randomness, n, PIXELS.shape[1:]) for n in range(12)]
    draws = torch.cat([noise.views[0] for noise in noises], 1)
    expected = torch.stack(
        [formula(x, y, 12, d) for x, y, d in zip(PIXELS, LABELS, draws, strict=True)]
    )
    return (attack_images(attack, surrogate, PIXELS, LABELS, 12, 5, 64) != expected).float().mean()


def test_it_follows_its_formula():
    assert disagreement("") < 0.005


@pytest.mark.parametrize(
    "change", ["averaging=0", "tilt=0", "zoom=0", "brightness=0", "attention_damping=1"]
)
def test_the_comparison_would_notice_a_missing_part(change):
    assert disagreement(f",{change}") > 0.03


@pytest.mark.parametrize("passes", [1, 2, 20, 200])
def test_its_cost_is_the_budget(passes):
    attack, counted = cogo.build_attack(f"cogo-plus:passes={passes}"), []
    result = attack_images(attack, make_surrogate(MODEL), PIXELS, None, 8, 0, 2, counted.append)
    assert sum(counted) == len(PIXELS) * attack.gradient_passes == len(PIXELS) * passes
    assert (result.int() - PIXELS).abs().max() == 8


def test_the_loops_other_parameters_are_refused_by_name():
    with pytest.raises(cogo.CogoError, match="steps"):
        cogo.build_attack("cogo-plus:steps=20")


def test_it_is_the_gates_default(data, surrogate_folder, target_folder):
    options = {"min_robust": 0.5, "limit": 1, "progress": False}
    result = cogo.gate(target_folder, data, surrogate_folder, **options)
    assert [each.attack for each in result.attacks] == ["noise", "cogo-plus"]


def raced(strengths, seed):
    """Images differ far more than the attacks do, so only a paired test can tell them apart."""
    random = np.random.default_rng(seed)
    hardness = 3 * random.normal(size=(160, 2))
    leads = {k: hardness - v + 0.5 * random.normal(size=(160, 2)) for k, v in strengths.items()}
    rounds = [slice(n, n + 20) for n in range(0, 160, 20)]
    results = search_attacks.race(leads, lambda name, part: leads[name][part], rounds, 0.1)
    return {name: len(each) for name, each in results.items()}


def test_the_search_drops_a_loser_early_and_seldom_an_equal():
    races = [raced({"best": 1, "equal": 1, "loser": 0}, seed) for seed in range(100)]
    assert np.mean([each["loser"] for each in races]) < 30
    assert np.mean([each["best"] < 160 for each in races]) <= 0.1


def test_the_search_leaves_out_what_a_target_had_wrong():
    leads = np.array([[-1, np.nan], [-1, 1]])
    assert search_attacks.success(leads).tolist() == [100, 50]


def test_the_plot_counts_the_images_and_black_boxes_that_its_runs_share(tmp_path):
    target = tiny_vit(seed=1, depth=1)
    labels = target(normalise(target, make_images(30) / 255)).argmax(1).tolist()
    data = write_folder(tmp_path / "data", labels=[9 - labels[0]] * 12 + labels[12:])

    def run(name, attacks, **choice):
        models = MODEL, attacks, {"black": target, "white": MODEL}
        return cogo.evaluate(data, *models, tmp_path / name, eps=0.2, preflight=False, **choice)

    run("early", "mim:steps=2", limit=25)
    run("late", "cogo-plus:passes=2", skip=5)
    cells = run("shared", ["mim:steps=2", "cogo-plus:passes=2"], skip=5, limit=20).cells
    outcomes = plot_budgets.shared_outcomes([tmp_path / "early", tmp_path / "late"])
    counts = [(each.fooled.sum(), each.was_right.sum(), each.fooled.size) for each in outcomes]
    assert counts == [(c.fooled, c.clean_correct, 20) for c in cells if c.target == "black"]
    assert all(fooled for fooled, _, _ in counts)
