"""int8 surrogate arithmetic."""

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import cogo_runtime as cogo
from cogo_engine.devices import has_onednn
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.cli.doctor import _precisions
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.surrogate import precision
from cogo_runtime.surrogate.quantised import QuantisedLinear, quantise_rows
from support import CPU, make_images, make_surrogate, relative_error, tiny_vit

pytestmark = pytest.mark.skipif(not has_onednn(CPU), reason="not an x86 CPU with AVX2")


def literal_product(inputs, weight):
    def rounded(values, limit):
        unit = values.abs().amax(-1, keepdim=True) / limit
        return (values / unit).round().double() * unit

    return rounded(inputs, 126) @ rounded(weight, 63).T


def layers(inputs, outputs, seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    linear = nn.Linear(inputs, outputs).requires_grad_(False)
    return linear, QuantisedLinear(linear, dtype)


@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 9), st.integers(0, 99))
def test_both_directions_are_the_products_of_rounded_rows(inputs, outputs, rows, seed):
    linear, quantised = layers(inputs, outputs, seed)
    scales = 10 ** torch.linspace(-12, 3, rows)[:, None]
    values = (torch.randn(2, rows, inputs) * scales).requires_grad_()
    pull = torch.randn(2, rows, outputs) * scales
    result = quantised(values)
    (gradient,) = torch.autograd.grad(result, values, pull)
    expected = literal_product(values.detach(), linear.weight) + linear.bias
    assert relative_error(result.detach(), expected) < 1e-5
    assert relative_error(gradient / scales, literal_product(pull, linear.weight.T) / scales) < 1e-5


def test_with_bf16_between_the_products_both_directions_stay_near_the_exact_ones():
    linear, quantised = layers(96, 40, dtype=torch.bfloat16)
    values, pull = torch.randn(2, 5, 96).bfloat16(), torch.randn(2, 5, 40).bfloat16()
    result = quantised(values.requires_grad_())
    (gradient,) = torch.autograd.grad(result, values, pull)
    assert result.dtype == gradient.dtype == torch.bfloat16
    assert relative_error(result.detach().float(), linear(values.detach().float())) < 0.03
    assert relative_error(gradient.float(), pull.float() @ linear.weight) < 0.03


def test_the_largest_numbers_do_not_overflow():
    linear = nn.Linear(512, 32, bias=False).requires_grad_(False)
    linear.weight.fill_(1)
    assert QuantisedLinear(linear, torch.float32)(torch.ones(8, 512)).allclose(torch.tensor(512.0))


def test_bf16_rounding_never_wraps_round():
    values = torch.arange(1, 4000).bfloat16()[:, None]
    assert quantise_rows(values, 126)[0].min() >= 125


@given(st.sampled_from([torch.float32, torch.bfloat16]), st.integers(1, 99), st.integers(-25, 25))
def test_a_rows_unit_comes_from_its_largest_magnitude(dtype, width, exponent):
    torch.manual_seed(width)
    values = (torch.randn(width, 7) * 10.0**exponent).to(dtype).T
    expected = torch.stack([max(abs(value) for value in row) for row in values]) / 126
    assert quantise_rows(values, 126)[1].flatten().equal(expected)


def test_a_zero_row_gives_zero_and_a_nan_stays_one():
    _, quantised = layers(16, 8)
    result = quantised.transpose(torch.tensor([[0.0] * 8, [float("nan")] * 8]), None)
    assert (result[0] == 0).all()
    assert result[1].isnan().all()


def test_a_small_models_gradient_is_near_the_exact_one_but_not_it():
    arguments = make_images(4) / 255, torch.arange(4), cross_entropy, {}
    exact, rounded = (
        make_surrogate(tiny_vit(), dtype).gradient(*arguments).image
        for dtype in (torch.float32, torch.int8)
    )
    assert 1e-3 < relative_error(rounded, exact) < 0.3


@pytest.mark.parametrize("method", ["cogo:samples=2", "mim", "tgr", "att", "mim:loss=features"])
def test_attacks_succeed_and_ignore_the_batch(method):
    images, model = make_images(6), tiny_vit()
    together, alone = (
        cogo.attack(part, None, model, method, device="cpu", precision="int8")
        for part in (images, images[2:3])
    )
    assert together[2:3].equal(alone)
    exact = make_surrogate(model)
    assert (exact.predict(together) != exact.predict(images)).sum() >= 3


def test_the_classes_that_stand_in_for_labels_are_the_float_models(monkeypatch):
    monkeypatch.setattr(precision, "has_native_bf16", lambda device: False)
    images, model = make_images(300), tiny_vit(num_classes=1000)
    exact, rounded = make_surrogate(model), make_surrogate(model, torch.int8)
    assert not rounded.scores(images).argmax(1).equal(exact.predict(images))
    assert rounded.predict(images).equal(exact.predict(images))


def test_a_run_records_it(data, surrogate_folder, target_folder):
    report = cogo.evaluate(
        data, surrogate_folder, "mim", target_folder, device="cpu", precision="int8"
    )
    assert [cell.precision for cell in report.cells] == ["int8"]


def test_a_model_that_it_would_not_change_is_refused():
    model = timm.create_model("test_resnet", num_classes=10)
    with pytest.raises(cogo.CogoError, match="no linear layer before its head"):
        cogo.attack(make_images(1), None, model, "mim", device="cpu", precision="int8")


def test_the_papers_presets_refuse_it(data):
    with pytest.raises(cogo.CogoError, match="floating point"):
        cogo.evaluate(data, preset="paper-table3", precision="int8")


@pytest.fixture
def run_with(monkeypatch, data, surrogate_folder, target_folder):
    """The tiny surrogate stands for measured weights, on a CPU without bf16."""
    monkeypatch.setattr(precision, "INT8_WEIGHTS", {resolve_spec(surrogate_folder).model: "tiny"})
    monkeypatch.setattr(precision, "has_native_bf16", lambda device: False)

    def run(surrogate=surrogate_folder, **options):
        report = cogo.evaluate(
            data, surrogate, "mim:steps=1", target_folder, device="cpu", **options
        )
        return report.cells[0].precision

    return run


def test_auto_is_int8_only_where_it_has_been_measured(run_with, target_folder):
    assert run_with() == "int8"
    assert run_with(target_folder) == "fp32"
    assert run_with(eps=["8/255", "3/255"]) == "fp32"
    assert run_with(target_class=1) == "fp32"


@pytest.mark.parametrize(
    ("has_bf16", "small", "listed"),
    [
        (False, "int8", "fp32, or int8 for ViT-S/16 and ViT-B/16"),
        (True, "bf16", "int8 for ViT-B/16"),
    ],
)
def test_beside_bf16_only_the_wider_model_takes_int8(has_bf16, small, listed, monkeypatch):
    monkeypatch.setattr(precision, "has_native_bf16", lambda device: has_bf16)
    chosen = [
        precision.resolve_precision(precision.FASTEST, CPU, resolve_spec(name).model)
        for name in ("vit_small_patch16_224", "vit_base_patch16_224")
    ]
    assert chosen == [small, "int8"]
    assert _precisions(CPU).endswith(listed)


def test_auto_is_fp32_where_onednn_is_capped_below_avx2(run_with, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "SSE41")
    assert run_with() == "fp32"


def test_auto_resumes_a_run_in_the_precision_that_it_began_in(run_with, tmp_path):
    for name in ("fp32", "int8"):
        run_with(out=tmp_path / name, precision=name)
        assert run_with(out=tmp_path / name) == name


def test_a_white_box_attack_stays_in_floats(run_with, data, surrogate_folder, tmp_path):
    models = {"surrogates": surrogate_folder, "float_model": surrogate_folder}
    options = {"attacks": "mim", "min_robust": 0.5, "out": tmp_path / "gate", "device": "cpu"}
    cogo.gate(surrogate_folder, data, **models, **options)
    assert {cell.precision for cell in cogo.load_report(tmp_path / "gate").cells} == {"fp32"}
