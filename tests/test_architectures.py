"""Gradient sites of the architectures that are not plain ViTs, and ensembles."""

import copy
from collections import Counter
from functools import cache, partial

import pytest
import timm
import torch
import torch.nn.functional as F
from timm.models import cait, convit, pit, swin_transformer, tnt, visformer
from torch import nn

import cogo_runtime as cogo
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.attacks.presets import PRESETS, build_attack
from cogo_runtime.attacks.suppression import AttentionDamping
from cogo_runtime.models.classifier import adopt_module
from cogo_runtime.surrogate.architectures import find_sites
from cogo_runtime.surrogate.model import Surrogate
from support import (
    CLASSES,
    CPU,
    make_images,
    make_surrogate,
    relative_error,
    save_checkpoint,
    shortened,
    tiny_vit,
    write_folder,
)

LABELS = torch.tensor([1, 2])
PIXELS = make_images(2, (64, 64))
SHAPE = {"img_size": 64, "num_classes": CLASSES}


class Logits(nn.Module):
    def __init__(self, family):
        super().__init__()
        import transformers

        sizes = {"hidden_size": 32, "intermediate_size": 64, "image_size": 64, "patch_size": 16}
        config = getattr(transformers, f"{family}Config")(
            num_hidden_layers=3, num_attention_heads=2, num_labels=CLASSES, **sizes
        )
        self.model = getattr(transformers, f"{family}ForImageClassification")(config)

    def forward(self, images):
        return self.model(images).logits


def small_pit(distilled):
    stages = {"base_dims": (8, 8, 8), "depth": (1, 2, 2), "heads": (2, 2, 4)}
    return pit.PoolingVisionTransformer(**SHAPE, **stages, distilled=distilled)


def small_tnt(legacy):
    sizes = {"embed_dim": 32, "inner_dim": 8, "num_heads_inner": 2, "num_heads_outer": 2}
    return tnt.TNT(**SHAPE, **sizes, depth=2, legacy=legacy)


# How to build it, its blocks, and its qkv, attention and MLP sites.
ARCHITECTURES = {
    "cait": (
        lambda: cait.Cait(**SHAPE, embed_dim=32, depth=3, num_heads=2, init_values=0.5),
        (5, 9, 5, 5),
    ),
    "visformer": (
        lambda: visformer.Visformer(
            **SHAPE,
            init_channels=8,
            embed_dim=32,
            depth=(1, 2, 2),
            num_heads=2,
            group=2,
            attn_stage="011",
            spatial_conv="100",
            norm_layer=nn.BatchNorm2d,
            embed_norm=nn.BatchNorm2d,
        ),
        (4, 8, 4, 4),
    ),
    "pit": (partial(small_pit, False), (5, 5, 5, 5)),
    "pit-distilled": (partial(small_pit, True), (5, 5, 5, 5)),
    "swin": (
        lambda: swin_transformer.SwinTransformer(
            **SHAPE, embed_dim=16, depths=(2, 2), num_heads=(2, 2), window_size=4
        ),
        (4, 4, 4, 4),
    ),
    "tnt": (partial(small_tnt, False), (2, 8, 4, 4)),
    "tnt-legacy": (partial(small_tnt, True), (2, 8, 4, 4)),
    "convit": (
        lambda: convit.ConVit(**SHAPE, embed_dim=8, depth=4, num_heads=4, local_up_to_layer=2),
        (4, 6, 4, 4),
    ),
    "huggingface-vit": (partial(Logits, "ViT"), (3, 3, 3, 3)),
    "huggingface-deit": (partial(Logits, "DeiT"), (3, 3, 3, 3)),
}
WITH_SITES = [name for name in PRESETS if build_attack(name).site_kinds]


@cache
def build(name):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = ARCHITECTURES[name][0]()
        for weight in model.parameters():
            spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
            weight.data += spread * torch.randn_like(weight)
    return model.eval()


def surrogate_of(name):
    return Surrogate(adopt_module(build(name), name, (64, 64)), CPU, torch.float32)


def autograd(logits_of, images):
    images = images.clone().requires_grad_()
    loss = F.cross_entropy(logits_of(images), LABELS, reduction="sum")
    return torch.autograd.grad(loss, images)[0]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_site_fires_once_and_with_rules_off_the_gradient_is_autograds(name):
    surrogate, fired = surrogate_of(name), []

    def record(site, gradient):
        assert (len(gradient), gradient.ndim) == (2, 4 if site.kind == "attention" else 3)
        assert gradient.any()
        fired.append(site)
        return gradient

    edits = {site: partial(record, site) for site in surrogate.sites}
    actual = surrogate.gradient(PIXELS / 255, LABELS, cross_entropy, edits).image
    kinds = Counter(site.kind for site in fired)
    blocks = len({site.block for site in fired})
    assert (blocks, kinds["qkv"], kinds["attention"], kinds["mlp"]) == ARCHITECTURES[name][1]
    assert (kinds["proj"], kinds["feature"]) == (kinds["attention"], 1)
    assert len(fired) == len(set(fired))
    assert relative_error(actual, autograd(build(name), PIXELS / 255)) < 1e-4
    distilled = name in ("pit-distilled", "huggingface-deit")
    assert {site.distillation_token for site in fired} == {1 if distilled else None}


def test_a_hook_on_caits_mixing_of_heads_still_runs():
    model = copy.deepcopy(build("cait"))
    model.blocks[0].attn.proj_l.register_forward_hook(lambda _, __, scores: -scores)
    surrogate = Surrogate(adopt_module(model, "hooked", (64, 64)), CPU, torch.float32)
    actual = surrogate.gradient(PIXELS / 255, LABELS, cross_entropy, {}).image
    assert relative_error(actual, autograd(model, PIXELS / 255)) < 1e-4
    assert relative_error(actual, autograd(build("cait"), PIXELS / 255)) > 0.01


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_sites_first_axis_is_the_image(name):
    surrogate, images = surrogate_of(name), PIXELS / 255
    plain = surrogate.gradient(images, LABELS, cross_entropy, {}).image
    for kind in ("qkv", "attention", "proj", "mlp"):
        edits = dict.fromkeys(surrogate.sites_of(kind), lambda g: torch.stack([0.5 * g[0], g[1]]))
        edited = surrogate.gradient(images, LABELS, cross_entropy, edits).image
        assert relative_error(edited[0], plain[0]) > 0.01
        assert relative_error(edited[1], plain[1]) < 1e-4


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_damping_q_and_k_is_damping_the_attention_map(name):
    surrogate, rule = surrogate_of(name), AttentionDamping(0.3)
    through_qk = {s: partial(rule, site=s, draws=None) for s in surrogate.sites_of("qkv")}
    at_map = dict.fromkeys(surrogate.sites_of("attention"), lambda gradient: 0.3 * gradient)
    first, second, plain = (
        surrogate.gradient(PIXELS / 255, LABELS, cross_entropy, edits).image
        for edits in (through_qk, at_map, {})
    )
    assert relative_error(first, second) < 1e-4
    assert relative_error(first, plain) > 0.01


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("method", WITH_SITES)
def test_every_method_runs_and_an_image_does_not_depend_on_its_batch(name, method):
    attack = partial(
        cogo.attack, surrogate=build(name), method=shortened(method, 2), precision="bf16"
    )
    first = attack(PIXELS, LABELS, batch_size=8)
    second = attack(torch.stack([255 - PIXELS[0], PIXELS[1]]), [5, 2], batch_size=8)
    assert (first.int() - PIXELS).abs().max() == 8
    assert torch.equal(first[1], second[1])


@pytest.mark.parametrize(
    ("name", "blocks", "feature", "family", "open_attention"),
    [
        ("vit_base_patch16_224", 12, "blocks.10", "vit", 10),
        ("deit_base_distilled_patch16_224", 12, "blocks.10", "vit", 10),
        ("pit_b_224", 13, "transformers.2.blocks.2", "pit", 9),
        ("cait_s24_224", 26, "blocks.23", "cait", 4),
        ("visformer_small", 8, "stage3.2", "visformer", 8),
        ("swin_tiny_patch4_window7_224", 12, "layers.3.blocks.0", "vit", 10),
        ("tnt_s_legacy_patch16_224", 12, "blocks.10", "vit", 10),
        ("convit_base", 12, "blocks.10", "vit", 10),
    ],
)
def test_full_size_models_get_atts_constants(name, blocks, feature, family, open_attention):
    with torch.device("meta"):
        sites, unknown = find_sites(timm.create_model(name))
    assert not unknown
    assert {(site.depth, site.family) for site in sites} == {(blocks, family)}
    assert [site.layer for site in sites if site.kind == "feature"] == [feature]
    rule, gradient = build_attack("att").rules[0], torch.ones(1, 3, 3, 1)
    maps = (site for site in sites if site.kind == "attention")
    assert (
        len({s.block for s in maps if rule.for_pass()(gradient, s, None).any()}) == open_attention
    )


class Scale(nn.Module):
    def forward(self, pixels):
        return pixels / 255


def test_the_same_weights_give_the_same_attack_from_hugging_face_and_timm(tmp_path):
    theirs = build("huggingface-vit")
    ours = timm.models.VisionTransformer(
        **SHAPE,
        embed_dim=32,
        depth=3,
        num_heads=2,
        mlp_ratio=2,
        norm_layer=partial(nn.LayerNorm, eps=theirs.model.config.layer_norm_eps),
    ).eval()
    vit = copy.deepcopy(theirs.model.vit)
    ours.cls_token, ours.pos_embed = vit.embeddings.cls_token, vit.embeddings.position_embeddings
    ours.patch_embed.proj = vit.embeddings.patch_embeddings.projection
    ours.norm, ours.head = vit.layernorm, theirs.model.classifier
    for block, layer in zip(ours.blocks, vit.layers, strict=True):
        block.norm1, block.norm2 = layer.layernorm_before, layer.layernorm_after
        block.mlp.fc1, block.mlp.fc2 = layer.mlp.fc1, layer.mlp.fc2
        block.attn.proj = layer.attention.o_proj
        parts = [getattr(layer.attention, f"{name}_proj") for name in "qkv"]
        block.attn.qkv.weight.data = torch.cat([part.weight for part in parts])
        block.attn.qkv.bias.data = torch.cat([part.bias for part in parts])
    report = cogo.evaluate(
        write_folder(tmp_path / "data", 2),
        ours,
        "noise",
        {
            "port": nn.Sequential(Scale(), theirs),
            "other": nn.Sequential(Scale(), build("huggingface-deit")),
        },
    )
    assert [cell.white_box for cell in report.cells] == [True, False]
    # On a ViT, ATT's patch importance is rounding error, which the two share only on the CPU.
    for method, device in (
        ("cogo:samples=2,pairs=60,alpha=0.3,steps=2", "auto"),
        ("att:steps=2,patch_spread=0", "auto"),
        ("att:steps=2", "cpu"),
    ):
        first, second = (
            cogo.attack(PIXELS, LABELS, model, method, precision="fp32", device=device)
            for model in (theirs, ours)
        )
        assert (first != second).float().mean() < 0.001


@pytest.mark.parametrize("method", PRESETS)
def test_a_cnn_serves_the_methods_without_sites_and_is_refused_by_the_others(method):
    cnn = timm.create_model("test_resnet", num_classes=CLASSES)
    if method in WITH_SITES:
        for surrogate in (cnn, [tiny_vit(), cnn]):
            with pytest.raises(cogo.CogoError, match="cannot use ResNet: it has no such layer"):
                cogo.attack(PIXELS, LABELS, surrogate, method)
    else:
        adversarial = cogo.attack(PIXELS[:1], [0], cnn, shortened(method, 1))
        assert (adversarial.int() - PIXELS[:1]).abs().max() == 8


def test_an_ensembles_gradient_is_that_of_the_mean_logits_each_at_its_own_size():
    statistics = {"mean": (0.4, 0.5, 0.3), "std": (0.2, 0.3, 0.25)}
    models = [tiny_vit(), tiny_vit(seed=1, img_size=48, pretrained_cfg_overlay=statistics)]
    ensemble = Surrogate([adopt_module(model, "member") for model in models], CPU, torch.float32)

    def mean_logits(images):
        larger = F.interpolate(images, 48, mode="bicubic", antialias=True)
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in statistics.values())
        return (models[0]((images - 0.5) / 0.5) + models[1]((larger - mean) / std)) / 2

    images = make_images(2) / 255
    actual = ensemble.gradient(images, LABELS, cross_entropy, {}, expose_qkv=True)
    assert relative_error(actual.image, autograd(mean_logits, images)) < 1e-4
    assert [gradient.shape[1] for gradient in actual.qkv.values()] == [17] * 3 + [37] * 3
    assert ensemble.member_hashes == [make_surrogate(model).member_hashes[0] for model in models]


@pytest.mark.parametrize("method", ["cogo:samples=2", "att"])
def test_an_ensemble_run_fools_both_members_and_marks_them_white_box(
    method, data, surrogate_folder, tmp_path
):
    larger = save_checkpoint(tiny_vit(seed=1, img_size=48), tmp_path / "larger")
    (data / "labels.csv").unlink()
    targets = [surrogate_folder, larger, tiny_vit(seed=2)]
    name = f"{surrogate_folder}+{larger}"
    cells = cogo.evaluate(data, name, method, targets, eps="32/255", backend="torch").cells
    assert [(cell.surrogate, cell.white_box) for cell in cells] == [(name, n < 2) for n in range(3)]
    assert min(cell.asr for cell in cells[:2]) > 0.6


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (lambda: [tiny_vit(), tiny_vit(num_classes=7)], "10 and 7 classes"),
        (lambda: "resnet18+", "empty member"),
        (lambda: [], "not list"),
    ],
)
def test_a_bad_ensemble_is_refused(members, message):
    with pytest.raises(cogo.CogoError, match=message):
        cogo.attack(PIXELS, LABELS, members(), "mim")


@pytest.mark.parametrize(
    ("name", "edited"),
    [("cait_s24_224", (25, 26, 25, 26)), ("visformer_small", (8, 8, 8, 8))],
)
def test_rules_act_where_the_released_code_does(name, edited):
    """TGR's attention, qkv and MLP sites, and PNA's. CaiT's k and v are apart in one block."""
    with torch.device("meta"):
        sites, _ = find_sites(timm.create_model(name))
    tgr, (pna,) = build_attack("tgr").rules, build_attack("pna").rules
    counts = [sum(map(rule.acts_at, sites)) for rule in (*tgr, pna)]
    assert tuple(counts) == edited
    places = {site.at for rule in tgr[1:] for site in sites if rule.acts_at(site)}
    assert places == {"input" if name == "visformer_small" else "output"}


def test_atts_grid_has_the_models_shape_and_not_the_images():
    images = make_images(2, (32, 80)) / 255
    result = make_surrogate(tiny_vit()).gradient(
        images, LABELS, cross_entropy, {}, expose_attribution=True
    )
    assert [grid.shape for grid in result.attribution.values()] == [(2, 4, 4)]
