"""`cogo_runtime.attack`."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import cogo_runtime as cogo
from cogo_runtime.attacks.budget import budget_levels
from cogo_runtime.attacks.presets import PRESETS, parse_attack
from support import CLASSES, DISTILLED, make_images, normalise, tiny_vit

METHODS = [
    "noise",
    *(f"{name}:steps=3" for name in ("mim", "pgd", "dim", "tim", "tgr", "pna", "att")),
    *(f"{n}:steps=3,samples=3" for n in ("cogo", "cogo-literal", "gns-hfa", "ssa", "bsr", "sini")),
]
QUICK = "cogo:steps=2,samples=2"
MODEL = tiny_vit(DISTILLED)
PIXELS = make_images(5)
LABELS = torch.arange(5)


def attack(images=PIXELS, labels=LABELS, surrogate=MODEL, method=QUICK, **options):
    return cogo.attack(images, labels, surrogate, method, **{"device": "cpu"} | options)


def predict(model, pixels):
    return model(normalise(model, pixels / 255)).argmax(1)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=6)
@given(levels=st.integers(1, 64), seed=st.integers())
def test_the_budget_is_kept_and_used(method, levels, seed):
    adversarial = attack(method=method, eps=levels / 255, seed=seed)
    assert (adversarial.int() - PIXELS).abs().max() == levels


@pytest.mark.parametrize("method", METHODS)
def test_eps_zero_changes_nothing(method):
    assert torch.equal(attack(method=method, eps=0), PIXELS)
    assert torch.equal(attack(PIXELS / 255, method=method, eps=0), PIXELS / 255)


def test_noise_is_random_signs_at_the_full_budget():
    grey = torch.full_like(PIXELS, 100)
    change = attack(grey, method="noise").int() - grey
    assert change.unique().tolist() == [-8, 8]
    assert abs(change.float().mean()) < 0.5


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", [*METHODS, f"{QUICK},pairs=60,alpha=0.3"])
def test_an_image_does_not_depend_on_the_others_in_its_batch(method, precision):
    options = {"method": method, "precision": precision, "batch_size": 64}
    together = attack(**options)
    strangers = torch.cat([make_images(4, seed=9), PIXELS[4:]])
    assert torch.equal(attack(strangers, [9, 8, 7, 6, 4], **options)[4], together[4])
    assert torch.equal(attack(PIXELS.flip(0), LABELS.flip(0), **options).flip(0), together)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("batch_size", [1, 2, 7])
def test_the_batch_size_changes_nothing_but_rounding(method, batch_size):
    results = [attack(method=method, precision="fp32", batch_size=n) for n in (batch_size, 64)]
    assert (results[0] != results[1]).float().mean() < 0.001


@pytest.mark.parametrize("method", ["noise", QUICK])
def test_the_seed_decides_the_result(method):
    assert torch.equal(attack(method=method, seed=1), attack(method=method, seed=1))
    assert not torch.equal(attack(method=method, seed=1), attack(method=method, seed=2))


def test_images_do_not_share_random_numbers():
    grey = torch.stack([torch.full_like(PIXELS[0], level) for level in (100, 101)])
    first, second = attack(grey, None, method="noise").int() - grey
    assert 0.45 < (first == second).float().mean() < 0.55


OTHER_VALUES = {
    **{"steps": 3, "samples": 3, "pairs": 9, "bins": 3, "beta_mi": 1, "blocks": 2, "degrees": 5},
    **{"dct": "orthonormal", "energy": "log", "mask": "pixels", "input_range": "signed"},
    **{"enhancement": "off", "sites": "qkv+mlp", "resampling": "nearest", "kernel_size": 5},
    **{"view": "bsr", "rule": "tgr", "loss": "logit", "gradient": "through-view", "patch_size": 4},
    **{"suppression": "off", "patch_spread": 0.9, "patch_floor": 0.1, "momentum": 0.6},
    **{"passes": 9, "neighbours": 1},
}


@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"noise", "cogo-literal"}))
def test_every_parameter_changes_the_result(method):
    preset = PRESETS[method]()
    base = {"steps": 2, "samples": 2, "pairs": 60, "alpha": 0.3, "patch_size": 8, "passes": 8}
    base |= {"mef": {"steps": 4, "step_scale": 1}, "ops": {"samples": 4}}.get(method, {})
    base = {key: value for key, value in base.items() if preset.takes(key)}

    def result(settings):
        text = ",".join(f"{key}={value}" for key, value in settings.items())
        return attack(method=f"{method}:{text}", precision="fp32")

    for parameter in filter(preset.takes, PRESETS[method].model_fields):
        own = {"steps": 2, "samples": 2} if parameter == "suppression" else base
        changed = own | {parameter: OTHER_VALUES.get(parameter, 0.2)}
        assert not torch.equal(result(changed), result(own)), parameter


def test_cogo_without_either_part_is_mim_with_its_step():
    bare = attack(method="cogo:enhancement=off,suppression=off,samples=1")
    assert torch.equal(bare, attack(method="mim:step_scale=1.5"))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("method", ["mim", "cogo:samples=4", "att", "tgr", "gns-hfa:samples=4"])
def test_attacks_fool_their_surrogate_far_more_than_noise(method, precision):
    pixels = make_images(20)
    fooled = [
        (
            predict(MODEL, attack(pixels, None, method=m, precision=precision))
            != predict(MODEL, pixels)
        ).sum()
        for m in (method, "noise")
    ]
    assert fooled[0] >= 15
    assert fooled[1] <= 5


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_saturated_surrogate_is_still_attacked(precision):
    model = tiny_vit()
    model.head.weight.data *= 1000
    adversarial = attack(labels=None, surrogate=model, method="mim", precision=precision)
    assert (predict(model, adversarial) != predict(model, PIXELS)).all()


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (torch.round, torch.clone, "zero, NaN or infinite gradient"),
        (torch.clone, lambda x: x * torch.nan, "zero, NaN or infinite gradient"),
        (torch.clone, lambda x: x.softmax(1), "Remove its final softmax"),
        (torch.clone, torch.detach, "differentiable logits"),
        (lambda x: x[:, :2], torch.clone, "failed on a 32x32 image"),
    ],
)
def test_a_surrogate_that_cannot_be_attacked_is_refused(before, after, cause):
    with pytest.raises(cogo.CogoError, match=cause):
        attack(surrogate=nn.Sequential(Apply(before), MODEL, Apply(after)))


@pytest.mark.parametrize("method", METHODS)
def test_the_callers_module_images_and_generator_are_left_as_found(method):
    model = tiny_vit(drop_rate=0.5).train()
    before, pixels, state = copy.deepcopy(model), PIXELS.clone(), torch.get_rng_state()
    attack(pixels, surrogate=model, method=method, precision="bf16")
    assert repr(model) == repr(before)
    assert [vars(x).keys() for x in model.modules()] == [vars(x).keys() for x in before.modules()]
    assert model.blocks[0].attn.fused_attn == before.blocks[0].attn.fused_attn
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(layer.training and not layer._forward_hooks for layer in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    assert torch.equal(pixels, PIXELS)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_autograd_mode_changes_nothing(context):
    expected = attack(precision="fp32")
    with context():
        assert torch.equal(attack(PIXELS.clone(), LABELS.clone(), precision="fp32"), expected)


def test_a_checkpoint_a_module_and_its_wrappers_give_the_same_images(surrogate_folder):
    expected = attack(surrogate=tiny_vit(), precision="fp32")
    normalising = nn.Sequential(Apply(lambda x: (x - 0.5) / 0.5), tiny_vit())
    for surrogate in (
        surrogate_folder,
        normalising,
        nn.DataParallel(tiny_vit()),
        torch.compile(tiny_vit()),
    ):
        assert torch.equal(attack(surrogate=surrogate, precision="fp32"), expected)


def test_images_come_back_in_the_form_given():
    expected = attack()
    assert expected.dtype == torch.uint8
    assert torch.equal(attack(PIXELS.contiguous(memory_format=torch.channels_last)), expected)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        assert torch.equal(attack(PIXELS.to(dtype) / 255), expected.to(dtype) / 255)
    np.testing.assert_array_equal(
        attack(PIXELS.numpy(), LABELS.tolist()), expected.numpy(), strict=True
    )
    assert attack(PIXELS[:0], []).shape == (0, 3, 32, 32)


@pytest.mark.parametrize("method", METHODS)
def test_floats_between_grey_levels_come_back_on_the_grid_and_within_the_budget(method):
    images = torch.rand(PIXELS.shape, generator=torch.Generator().manual_seed(0))
    adversarial = attack(images, method=method)
    assert torch.equal(adversarial, (adversarial * 255).round() / 255)
    assert 7.9 / 255 < (adversarial - images).abs().max() <= 8 / 255 + 1e-6


def test_other_sizes_are_attacked_through_a_resize():
    pixels = make_images(2, (40, 56))
    change = attack(pixels, [0, 1]).int() - pixels
    assert change.abs().max() == 8
    assert change.ne(0).float().mean() > 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": PIXELS / 127.5 - 1}, "before normalisation"),
        ({"images": PIXELS * torch.nan}, r"must lie in \[0, 1\]"),
        ({"images": PIXELS.permute(0, 2, 3, 1)}, "channels-last"),
        ({"images": PIXELS[0]}, r"images\[None\]"),
        ({"images": PIXELS.long()}, "Use uint8"),
        ({"images": "cat.png"}, "tensor or a NumPy array"),
        ({"labels": [0, 1]}, "each of the 5 images"),
        ({"labels": LABELS + 0.5}, "integer class index"),
        ({"labels": [0, 0, 0, 0, CLASSES]}, "Label 10 in labels is out of range"),
        ({"labels": [0, 0, 0, 0, -1]}, "Label -1 in labels is out of range"),
        ({"eps": 8}, "write 8/255"),
        ({"eps": -0.1}, "out of range"),
        ({"eps": 0.001}, "below one grey level"),
        ({"eps": "8/0"}, "number such as"),
        ({"eps": float("nan")}, "finite"),
        ({"method": "cgo"}, "Did you mean 'cogo'"),
        ({"method": "cogo:gama=1"}, "Did you mean 'gamma'"),
        ({"method": "mim:samples=2"}, "would all be the same"),
        ({"method": "cogo:enhancement=off,gamma=2"}, "gamma changes nothing"),
        ({"method": "cogo:sites=qkv+ffn"}, "some of qkv, attention, proj, mlp"),
        ({"method": "tim:kernel_size=4"}, "should be odd"),
        ({"method": "cogo:steps=0"}, "greater than or equal to 1"),
        ({"method": "cogo:steps=1,steps=2"}, "repeated"),
        ({"method": "cogo:gamma"}, "key=value"),
        ({"method": ["mim"]}, "Unknown attack"),
        ({"method": "cogo:distillation=1", "surrogate": tiny_vit()}, "would change nothing"),
        ({"precision": "int4"}, "not supported"),
        ({"device": "cuda:99"}, "Use --device cpu"),
        ({"device": "tpu"}, "Unknown device"),
        ({"batch_size": 0}, "batch_size"),
        ({"surrogate": 3}, "not int"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(cogo.CogoError, match=message):
        attack(**arguments)


def test_budgets_are_whole_grey_levels():
    assert [budget_levels(levels / 255) for levels in range(255)] == list(range(255))
    assert [budget_levels(eps) for eps in ("8/255", " 8 / 255", "0.03", 0.0313)] == [8, 8, 7, 8]


def test_an_attack_has_one_name_however_it_is_spelt():
    assert parse_attack("COGO: samples=5, Gamma=1/2, steps=10").name == "cogo:gamma=0.5,samples=5"
    assert parse_attack("cogo:sigma=16/255").name == "cogo"
    odd = parse_attack("cogo-literal:sigma=8/255,distillation=0.1")
    assert parse_attack(odd.name) == odd
