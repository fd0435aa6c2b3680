"""Gradient sites, and that the tuned model is the user's model."""

from collections import Counter
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

import cogo_runtime as cogo
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.attacks.suppression import AttentionDamping
from cogo_runtime.surrogate import kernels
from cogo_runtime.surrogate.architectures import find_sites
from cogo_runtime.surrogate.precision import resolve_precision
from support import (
    CLASSES,
    CPU,
    DISTILLED,
    make_images,
    make_surrogate,
    normalise,
    relative_error,
    tiny_vit,
)

LABELS = torch.tensor([1, 2])
# Name, arguments, and the qkv and MLP sites of three blocks.
ARCHITECTURES = [
    ("vit_tiny_patch16_224", {}, 3, 3),
    ("vit_tiny_patch16_224", {"global_pool": "avg", "qk_norm": True}, 3, 3),
    ("vit_tiny_patch16_224", {"reg_tokens": 2, "dynamic_img_size": True}, 3, 3),
    ("vit_base_patch16_siglip_224", {}, 3, 3),
    ("vit_small_patch14_dinov2", {}, 3, 3),
    ("vit_base_patch16_rpn_224", {}, 3, 3),
    ("vit_small_patch16_18x2_224", {}, 6, 6),
    ("vit_base_patch16_xp_224", {}, 3, 3),
    ("vit_dwee_patch16_reg1_gap_256", {}, 3, 3),
    ("vit_dpwee_patch16_reg1_gap_256", {}, 3, 3),
    ("vit_relpos_small_patch16_224", {}, 3, 3),
    ("vit_srelpos_small_patch16_224", {}, 3, 3),
    ("vit_small_patch16_rope_224", {}, 3, 3),
    ("vit_small_patch16_dinov3_qkvb", {}, 3, 3),
    ("vit_small_patch16_dinov3_qkvb", {"qkv_fused": False}, 9, 3),
    ("deit3_small_patch16_224", {}, 3, 3),
    (DISTILLED, {}, 3, 3),
]


def plain_gradient(model, images):
    images = images.clone().requires_grad_()
    logits = model(normalise(model, images))
    return logits.detach(), torch.autograd.grad(
        F.cross_entropy(logits, LABELS, reduction="sum"), images
    )[0]


@pytest.mark.parametrize(("name", "arguments", "qkv_sites", "mlp_sites"), ARCHITECTURES)
def test_every_site_fires_once_and_the_gradient_is_autograds(name, arguments, qkv_sites, mlp_sites):
    model, images = tiny_vit(name, **arguments), make_images(2) / 255
    surrogate = make_surrogate(model)
    fired = []

    def recorder(site):
        def record(gradient):
            assert gradient.ndim == (4 if site.kind == "attention" else 3)
            assert len(gradient) == 2
            assert gradient.any()
            fired.append(site)
            return gradient

        return record

    result = surrogate.gradient(
        images, LABELS, cross_entropy, {s: recorder(s) for s in surrogate.sites}
    )
    # Differential attention has two maps in one layer.
    maps = 2 if name.startswith(("vit_dwee", "vit_dpwee")) else 1
    assert Counter(fired) == {s: maps if s.kind == "attention" else 1 for s in surrogate.sites}
    assert [sum(site.kind == kind for site in fired) for kind in ("qkv", "mlp")] == [
        qkv_sites,
        mlp_sites,
    ]
    logits, gradient = plain_gradient(model, images)
    assert relative_error(result.logits, logits) < 1e-4
    assert relative_error(result.image, gradient) < 1e-4

    for site in surrogate.sites:
        blocked = surrogate.gradient(images, LABELS, cross_entropy, {site: torch.zeros_like})
        assert not torch.equal(blocked.image, result.image)
    pixels = make_images(1)
    assert not torch.equal(
        cogo.attack(pixels, [0], model, "cogo:steps=1,samples=1", precision="bf16"), pixels
    )


@pytest.mark.parametrize(("name", "arguments", "_qkv", "_mlp"), ARCHITECTURES)
def test_the_query_and_key_channels_are_those_behind_the_attention_map(
    name, arguments, _qkv, _mlp, monkeypatch
):
    model, images = tiny_vit(name, **arguments), make_images(2) / 255
    surrogate = make_surrogate(model)
    rule = AttentionDamping(0.0)
    edits = {s: partial(rule, site=s, draws=None) for s in surrogate.sites if s.kind == "qkv"}
    actual = surrogate.gradient(images, LABELS, cross_entropy, edits).image

    attend = F.scaled_dot_product_attention
    for layer in model.blocks.modules():
        if hasattr(layer, "fused_attn"):
            layer.fused_attn = True
    if getattr(model, "attn_pool", None):
        model.attn_pool.fused_attn = False
    monkeypatch.setattr(
        F,
        "scaled_dot_product_attention",
        lambda q, k, v, **options: attend(q.detach(), k.detach(), v, **options),
    )
    assert relative_error(actual, plain_gradient(model, images)[1]) < 1e-4


def test_every_timm_vit_and_deit_has_known_sites():
    names = timm.list_models(["vit_*", "deit*", "flexivit*"])
    assert len(names) > 200
    for name in names:
        with torch.device("meta"):
            model = timm.create_model(name)
            sites, unknown = find_sites(model)
        assert not unknown, name
        for kind in ("qkv", "mlp"):
            covered = {site.layer.split(".")[1] for site in sites if site.kind == kind}
            assert len(covered) == len(model.blocks), name
        assert any(site.distillation_token for site in sites) == ("distilled" in name), name


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", DISTILLED])
def test_exposed_qkv_gradients_are_autograds(name):
    model, images = tiny_vit(name), make_images(2) / 255
    actual = make_surrogate(model).gradient(images, LABELS, cross_entropy, {}, expose_qkv=True).qkv
    outputs = []
    for block in model.blocks:
        block.attn.qkv.register_forward_hook(lambda layer, inputs, output: outputs.append(output))
    loss = F.cross_entropy(model(normalise(model, images)), LABELS, reduction="sum")
    for ours, expected in zip(actual.values(), torch.autograd.grad(loss, outputs), strict=True):
        assert relative_error(ours, expected) < 1e-4


@pytest.mark.parametrize(
    ("name", "arguments", "tokens"),
    [
        ("vit_tiny_patch16_224", {}, 1),
        (DISTILLED, {}, 2),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, 17),
    ],
)
def test_the_last_block_keeps_only_the_tokens_that_the_head_reads(name, arguments, tokens):
    model = tiny_vit(name, **arguments).requires_grad_(False)
    kernels.tune(model, CPU, torch.float32)
    assert model.forward_features(make_images(2) / 255).shape[1] == tokens


def test_a_wrapper_that_reads_all_tokens_keeps_them_and_its_hooks():
    class MeanPooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.vit = tiny_vit()
            self.vit.head.register_forward_hook(lambda layer, inputs, output: 3 * output)
            self.centre = torch.tensor(0.5).expand(3, 1, 1)

        def forward(self, images):
            return self.vit.head(self.vit.forward_features(images - self.centre).mean(1))

    model, images = MeanPooled(), make_images(2) / 255
    expected = model(images).detach()
    assert relative_error(make_surrogate(model).logits(images), expected) < 1e-4
    assert 0 < relative_error(make_surrogate(model, torch.bfloat16).logits(images), expected) < 0.05


def test_a_site_that_never_fires_is_an_error():
    model = tiny_vit()
    model.unused = tiny_vit().blocks[0]
    with pytest.raises(cogo.CogoError, match=r"no gradient passed through unused\.attn\.qkv"):
        cogo.attack(make_images(1), [0], model, "cogo:steps=1,samples=1")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: timm.create_model("test_resnet", num_classes=CLASSES), "no such layer"),
        pytest.param(
            lambda: torch.jit.trace(tiny_vit(), make_images(1) / 255),
            "no such layer",
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="no TorchScript"),
        ),
        (
            lambda: nn.Sequential(nn.Flatten(), nn.Linear(3072, 9), nn.ELU(inplace=True)),
            "no such layer",
        ),
        (lambda: tiny_vit("beit_base_patch16_224"), "sites of its Attention are not known"),
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_cogo_refuses_a_model_without_known_sites_and_mim_takes_it(build, cause):
    model, pixels = build(), make_images(1)
    with pytest.raises(cogo.CogoError, match=cause):
        cogo.attack(pixels, [0], model, "cogo")
    assert not torch.equal(cogo.attack(pixels, [0], model, "mim:steps=1"), pixels)


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16"), (False, "fp32")])
def test_auto_precision_is_bf16_only_where_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr("cogo_runtime.surrogate.precision.has_native_bf16", lambda device: native)
    assert resolve_precision("auto", CPU) == expected


def test_a_qkv_layer_inside_an_adapter_is_still_a_site():
    plain, adapted, pixels = tiny_vit(), tiny_vit(), make_images(1)
    for block in adapted.blocks:
        block.attn.qkv = nn.Sequential(block.attn.qkv)
    first, second = (
        cogo.attack(pixels, [0], m, "cogo:steps=2,samples=2") for m in (plain, adapted)
    )
    assert torch.equal(first, second)


def test_attacking_a_module_does_not_hash_its_weights(monkeypatch):
    hashed = []
    monkeypatch.setattr("cogo_runtime.surrogate.model.hash_unordered", hashed.append)
    monkeypatch.setattr("cogo_runtime.models.classifier.hash_weights", hashed.append)
    cogo.attack(make_images(1), [0], tiny_vit(), "mim:steps=1")
    assert hashed == []
