"""Gradient graphs: what plain ONNX Runtime makes of them, and attacks through them."""

import copy
import json
from contextlib import nullcontext
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from timm.models import cait, visformer
from torch import nn

import cogo_runtime as cogo
from cogo_engine import backends, tensorrt_library
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import read_onnx
from cogo_engine.parity import check_gradients
from cogo_engine.session import Profile
from cogo_runtime.attacks.gradient import ruled_gradient
from cogo_runtime.exporting import surrogate as exporting
from graphs import write_linear_onnx
from support import (
    CLASSES,
    CPU,
    DISTILLED,
    ROOT,
    SIZE,
    make_images,
    make_surrogate,
    normalise,
    relative_error,
    tiny_vit,
    write_folder,
)

pytestmark = pytest.mark.xdist_group("gradient graphs")

# Five pairs would touch so few channels that a graph without the rule could pass.
STRONG = "cogo:alpha=0.3,pairs=30"
PIXELS, LABELS = make_images(5), torch.tensor([1, 2, 3, 4, 5])
SHAPE = {"img_size": SIZE, "num_classes": CLASSES, "embed_dim": 32, "num_heads": 2}


def small_cait():
    return cait.Cait(**SHAPE, patch_size=8, depth=1, depth_token_only=1, init_values=0.5)


def small_visformer():
    stages = {"depth": (1, 1, 0), "attn_stage": "100", "spatial_conv": "010", "group": 2}
    norms = {"norm_layer": nn.BatchNorm2d, "embed_norm": nn.BatchNorm2d}
    return visformer.Visformer(**SHAPE, init_channels=8, **stages, **norms)


CASES = {
    "vit": (lambda: tiny_vit(depth=2), None),
    "deit": (lambda: tiny_vit(DISTILLED, depth=2), STRONG),
    "cait": (small_cait, STRONG),
    "visformer": (small_visformer, STRONG),
    "tgr": (lambda: tiny_vit(depth=1), "tgr"),
    "plus": (lambda: tiny_vit(depth=2), "cogo-plus"),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")

    @cache
    def export(case):
        build, attack = CASES[case]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model = build().eval()
        path = folder / f"{case}.onnx"
        return model, cogo.export_surrogate(model, path, attack, size=(SIZE, SIZE))

    return export


def run_plainly(path, count, *draws):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    values = [PIXELS / 255, LABELS, *draws]
    feeds = {p.name: x[:count].numpy() for p, x in zip(session.get_inputs(), values, strict=True)}
    results = map(torch.from_numpy, session.run(None, feeds))
    return dict(zip((port.name for port in session.get_outputs()), results, strict=True))


def literal_gradients(model, count, layers, prepare):
    """Plain autograd with hooks, in float64."""
    model, seen = copy.deepcopy(model).double(), []
    for name in layers:
        model.get_submodule(name).register_forward_hook(lambda _, __, out: seen.append(out))
    images = (PIXELS[:count] / 255).double().requires_grad_()
    logits = model(prepare(images))
    loss = F.cross_entropy(logits, LABELS[:count], reduction="sum")
    return [logits.detach(), *torch.autograd.grad(loss, [images, *seen])]


@pytest.mark.parametrize("count", [1, 5])
def test_a_plain_graph_has_the_promised_names_and_autograds_values(exported, count):
    model, path = exported("vit")
    assert [port.name for port in read_onnx(path).inputs] == ["images", "labels"]
    results = run_plainly(path, count)
    assert list(results) == ["logits", "image_grad", "qkv_grad_0", "qkv_grad_1"]
    layers = ["blocks.0.attn.qkv", "blocks.1.attn.qkv"]
    expected = literal_gradients(model, count, layers, lambda x: normalise(model, x))
    for actual, wanted in zip(results.values(), expected, strict=True):
        assert relative_error(actual, wanted) < 1e-5


@pytest.mark.parametrize("case", ["deit", "cait", "visformer", "tgr"])
def test_a_graph_with_rules_gives_the_edited_gradient_and_not_the_plain_one(exported, case):
    model, path = exported(case)
    attack = cogo.build_attack(CASES[case][1])
    eager = make_surrogate(model, size=(SIZE, SIZE))
    generator = torch.Generator().manual_seed(1)
    shapes = ((5, sum(map(rule.acts_at, eager.sites)), rule.draws) for rule in attack.rules)
    draws = [torch.rand(shape, generator=generator) for shape in shapes]
    given = [each for each in draws if each.numel()]
    described = json.loads(read_onnx(path).metadata)["draws"]
    assert [each["shape"][1:] for each in described] == [list(x.shape[1:]) for x in given]

    actual = run_plainly(path, 5, *given)["image_grad"]
    edited = ruled_gradient(attack, eager, PIXELS / 255, LABELS, draws).image
    plain = ruled_gradient(cogo.build_attack("mim"), eager, PIXELS / 255, LABELS, []).image
    assert relative_error(actual, edited) < 1e-5 < 1e-3 < relative_error(actual, plain)
    if given:
        other = run_plainly(path, 5, *(1 - each for each in given))["image_grad"]
        assert relative_error(other, actual) > 1e-4


def test_class_attention_joins_its_one_query_to_the_keys_and_values(exported):
    _, path = exported("cait")
    joined = run_plainly(path, 2, torch.rand(2, 3, 60))["qkv_grad_1"]
    assert joined.shape == (2, 17, 3 * 32)
    assert (joined[:, :, :32].abs().sum((0, 2)) > 0).tolist() == [True] + [False] * 16


@pytest.mark.parametrize("case", CASES)
def test_a_graph_has_standard_operators_and_no_path_and_tensorrt_builds_it(exported, case, rtx):
    _, path = exported(case)
    onnx.checker.check_model(path)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    assert b".py" not in b"".join(node.SerializeToString() for node in onnx.load(path).graph.node)
    assert len(tensorrt_library.build_plan(rtx, read_onnx(path), CPU, Profile(8))) > 10_000


@pytest.mark.parametrize(
    ("case", "method", "options"),
    [
        ("deit", STRONG + ",steps=2,samples=3", {}),
        ("deit", STRONG + ",steps=2,samples=3", {"target_labels": 7}),
        ("vit", "dim:steps=2", {"images": make_images(5, (40, 48))}),
        ("vit", "mim:steps=2", {"labels": None}),
        ("vit", "mef:steps=3,samples=2", {}),
        ("plus", "cogo-plus:passes=6", {}),
    ],
)
def test_an_attack_through_a_graph_makes_the_eager_attacks_images(exported, case, method, options):
    options = {"images": PIXELS, "labels": LABELS, "device": "cpu", "precision": "fp32"} | options
    eager, through = (cogo.attack(surrogate=s, method=method, **options) for s in exported(case))
    assert (eager == through).float().mean() > 0.999
    assert (eager != options["images"]).float().mean() > 0.3


@pytest.mark.parametrize(
    ("device", "backend"),
    [
        ("cpu", "double"),
        pytest.param("cuda", "double", marks=pytest.mark.gpu),
        pytest.param("cuda", "tensorrt", marks=pytest.mark.gpu),
    ],
)
def test_an_engine_alone_is_a_surrogate(exported, device, backend, install_double, tmp_path):
    if backend == "double":
        install_double(device)
    elif not backends.is_available(backend, torch.device(device)):
        pytest.skip("TensorRT is not installed")
    model, path = exported("deit")
    engine = cogo.compile_engine(path, tmp_path / "s.engine", max_batch=4, device=device)
    options = {"method": STRONG + ",steps=2,samples=3", "device": device, "precision": "fp32"}
    eager, through = (cogo.attack(PIXELS, LABELS, each, **options) for each in (model, engine))
    assert (eager == through).float().mean() > 0.99


def test_an_engine_with_wrong_gradients_is_refused(exported, install_double, tmp_path):
    install_double("cpu").distort = lambda result: result * (1.01 if result.ndim == 4 else 1)
    with pytest.raises(CogoError, match="image_grad is off"):
        cogo.compile_engine(exported("vit")[1], tmp_path / "s.engine", device="cpu")


@pytest.mark.parametrize(("sensitivity", "passes"), [(1, False), (20_000, True)])
def test_only_a_model_that_rounding_moves_as_far_may_be_further_off(sensitivity, passes):
    feeds = {"images": PIXELS.double() / 255}

    def reference(given):
        return {"image_grad": torch.sin(1 + sensitivity * given["images"])}

    actual = {"image_grad": reference(feeds)["image_grad"] * 1.005}
    with nullcontext() if passes else pytest.raises(CogoError, match="image_grad is off"):
        assert check_gradients(actual, reference, feeds) == pytest.approx(0.005)


def test_a_run_takes_a_graph_and_knows_its_white_box(exported, data, tmp_path):
    model, path = exported("vit")
    arguments = data, path, ["noise", "mim"], [model, tiny_vit(seed=3)], tmp_path / "run"
    report = cogo.evaluate(*arguments, device="cpu")
    assert [cell.white_box for cell in report.cells] == [True, False] * 2
    record = report.run.surrogates[str(path)]
    assert (record.backend, record.precision) == ("onnxruntime", "fp32")


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("vit", {"method": "cogo"}, "holds no rules, and cogo needs.*--attack cogo"),
        ("deit", {"method": "mim"}, "holds the rules and loss of cogo.*mim needs others"),
        ("deit", {"method": "cogo:alpha=0.2,pairs=30"}, "needs others"),
        ("vit", {"method": "mim:loss=logit"}, "needs its own"),
        ("vit", {"method": "att"}, "reads a block's activations"),
        ("vit", {"method": "mim", "precision": "bf16"}, "fp32 graph"),
    ],
)
def test_what_a_graph_cannot_do_is_refused(exported, case, options, message):
    with pytest.raises(CogoError, match=message):
        cogo.attack(PIXELS, LABELS, exported(case)[1], **options)


def test_a_graph_keeps_its_models_class_names(exported, monkeypatch, tmp_path):
    import onnx_ir

    model, path = exported("vit")
    named = copy.deepcopy(model)
    named.pretrained_cfg = model.pretrained_cfg | {"label_names": list("jihgfedcba")}
    monkeypatch.setattr(exporting, "export_gradient", lambda *_: onnx_ir.load(path))
    graph = cogo.export_surrogate(named, tmp_path / "s.onnx")
    write_folder(tmp_path / "data" / "c", count=1)
    report = cogo.evaluate(tmp_path / "data", graph, "noise", model, tmp_path / "run")
    assert report.store.read_index(report.run)[1].tolist() == [7]


def test_files_in_the_wrong_role_are_refused(exported, data, surrogate_folder, tmp_path):
    path = exported("vit")[1]
    with pytest.raises(CogoError, match="gives no gradients"):
        cogo.attack(PIXELS, LABELS, write_linear_onnx(tmp_path), "mim")
    with pytest.raises(CogoError, match="cannot join an ensemble"):
        cogo.attack(PIXELS, LABELS, [path, surrogate_folder], "mim")
    with pytest.raises(CogoError, match="is an exported surrogate"):
        cogo.evaluate(data, surrogate_folder, "noise", path)


def test_a_graph_that_differs_from_autograd_is_not_written(exported, monkeypatch, tmp_path):
    import onnx_ir

    model, path = exported("vit")
    monkeypatch.setattr(exporting, "export_gradient", lambda *_: onnx_ir.load(path))
    with pytest.raises(CogoError, match="failed its check against autograd"):
        cogo.export_surrogate(model, tmp_path / "s.onnx", "pna")
    assert not list(tmp_path.iterdir())
    assert np.isfinite(
        run_plainly(cogo.export_surrogate(model, tmp_path / "s.onnx"), 1)["logits"].numpy()
    ).all()


def test_stored_exports_of_format_1_still_work(tmp_path):
    """Both are of one tiny ViT, the surrogate with COGO's rules. Never make them again."""
    stored, data = ROOT / "tests" / "stored" / "export-1", write_folder(tmp_path / "data", count=12)
    attacks = ["noise", "cogo:samples=2"]
    report = cogo.evaluate(
        data, stored / "surrogate.onnx", attacks, stored / "target.onnx", eps=0.1
    )
    noise, attack = report.cells
    assert attack.white_box
    assert attack.fooled >= noise.fooled + 3
