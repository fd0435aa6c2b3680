"""The CUDA path's logic without a GPU. A trace stands in for a capture, and freezes as much."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import cogo_runtime
from cogo_engine.errors import CogoError
from cogo_runtime.attacks import acceleration, graphs
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.presets import PRESETS, build_attack
from support import DISTILLED, make_images, make_surrogate, tiny_vit


@pytest.fixture
def traces(monkeypatch):
    """Call it to leave the eager path. It returns the list that gains each traced step."""
    made = []

    def captured(function, inputs):
        made.append(graphs.traced(function, inputs))
        graph = made[-1]
        return lambda *arguments: graph(*map(torch.as_tensor, arguments))

    def install():
        monkeypatch.setattr(acceleration, "_has_graphs", lambda device: True)
        monkeypatch.setattr(graphs, "captured", captured)
        return made

    return install


@pytest.fixture
def surrogate(monkeypatch):
    monkeypatch.setattr("cogo_runtime.surrogate.kernels.has_onednn", lambda device: False)
    return make_surrogate(tiny_vit(DISTILLED, depth=2))


def short(method):
    attack = build_attack(method)
    return replace(
        attack, steps=3, step_scale=min(attack.step_scale, 2), samples=min(attack.samples, 2)
    )


@pytest.mark.parametrize(
    "method", [*(name for name in PRESETS if name != "noise"), "mim:loss=features"]
)
def test_a_step_is_one_graph_that_serves_every_image_step_and_budget(method, surrogate, traces):
    attack = short(method)
    calls = [
        (make_images(4, seed=seed), torch.arange(4) + seed, levels, seed, 2 * attack.samples)
        for seed, levels in ((0, 8), (1, 3))
    ]
    expected = [attack_images(attack, surrogate, *call) for call in calls]
    made = traces()
    for call, images in zip(calls, expected, strict=True):
        assert (attack_images(attack, surrogate, *call) != images).float().mean() < 0.002
    (graph,) = made
    operators = {node.target for node in graph.graph.nodes if node.op == "call_function"}
    assert torch.ops.aten.gelu_backward.default in operators
    # Each of these would wait for a GPU: a value read back, or a constant sent to it.
    assert not [x for x in operators if torch.Tag.data_dependent_output in getattr(x, "tags", ())]
    assert torch.ops.aten.lift_fresh_copy.default not in operators


def test_a_short_last_group_is_padded_and_its_passes_are_counted_once(surrogate, traces):
    arguments = short("dim"), surrogate, make_images(5), None, 8, 0, 3
    expected, passes = attack_images(*arguments), []
    traces()
    assert (attack_images(*arguments, passes.append) != expected).float().mean() < 0.002
    assert sum(passes) == 5 * 3


def test_another_attack_or_goal_gets_its_own_graph(surrogate, traces):
    made, arguments = traces(), (surrogate, make_images(1), torch.tensor([1]), 8, 0, 2)
    attack_images(short("mim"), *arguments)
    attack_images(build_attack("mim:steps=2,step_scale=2"), *arguments)
    assert len(made) == 1
    attack_images(short("mim"), *arguments, targeted=True)
    attack_images(short("mim:momentum=0.5"), *arguments, targeted=True)
    assert len(made) == 3


def test_a_smaller_shard_is_not_compiled_again(surrogate, traces, monkeypatch):
    made = traces()
    monkeypatch.setattr(graphs, "compiled", lambda function, example: function)
    for count in (4, 1):
        arguments = short("mim"), surrogate, make_images(count), None, 8, 0, 4
        assert len(attack_images(*arguments, compiling="required")) == count
    assert len(made) == 1


def test_a_users_own_code_is_never_frozen_in_a_graph(surrogate, traces):
    class Counting(cogo_runtime.View):
        calls = 0

        def __call__(self, images, draws, state):
            self.calls += 1
            return images

        def loss(self, logits, labels):
            self.calls += 1
            return logits[:, 0]

    made, view, hooked, seen = traces(), Counting(), tiny_vit(), []
    arguments = make_images(1), torch.tensor([0]), 8, 0, 2
    attack_images(short("mim").extended("mine", [view]), surrogate, *arguments)
    attack_images(short("mim").extended("mine", loss=view.loss), surrogate, *arguments)
    hooked.norm.register_forward_hook(lambda *_: seen.append(1))
    hooked = make_surrogate(hooked)
    seen.clear()
    attack_images(short("mim"), hooked, *arguments)
    assert (made, view.calls, len(seen)) == ([], 6, 3)


def test_only_a_large_job_is_compiled_unasked(surrogate, traces, monkeypatch):
    traces()
    monkeypatch.setattr(graphs, "has_compiler", lambda device: True)
    surrogate.activation_bytes = 40_000_000  # ViT-B/16 in bf16
    job = build_attack("cogo"), surrogate, 200
    assert acceleration.choose_compiling(None, *job, 100) == "no"
    assert acceleration.choose_compiling(True, *job, 100) == "required"
    assert acceleration.choose_compiling(None, *job, 50_000) == "if possible"
    assert acceleration.choose_compiling(False, *job, 50_000) == "no"


def test_a_compiler_that_gets_it_wrong_is_never_used(surrogate, traces, monkeypatch, caplog):
    arguments = short("mim"), surrogate, make_images(2), None, 8, 0, 2
    traces()
    expected = attack_images(*arguments)
    monkeypatch.setattr(graphs, "compiled", lambda f, _: lambda *x: [-each for each in f(*x)])
    assert attack_images(*arguments, compiling="if possible").equal(expected)
    assert "could not be compiled" in caplog.text
    with pytest.raises(CogoError, match=r"cosine of -1\.00"):
        attack_images(*arguments, compiling="required")


def test_the_compiler_takes_the_whole_step_and_keeps_its_rules(surrogate, traces, monkeypatch):
    """Up to the making of kernels, which takes minutes on a CPU. The GPU tests go further."""
    attack = short("cogo:pairs=60,alpha=0.3")
    arguments = surrogate, make_images(1), None, 8, 0, 2
    expected, unruled = (attack_images(a, *arguments) for a in (attack, replace(attack, rules=())))
    traces()
    monkeypatch.setattr(graphs, "captured", lambda f, _: lambda *x: f(*map(torch.as_tensor, x)))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    actual = attack_images(attack, *arguments, compiling="required")
    assert (actual != expected).float().mean() < 0.002 < 0.05 < (actual != unruled).float().mean()


def test_compiling_is_refused_where_it_cannot_be_done():
    with pytest.raises(CogoError, match="cannot be compiled, as it runs on a CPU"):
        cogo_runtime.attack(make_images(1), None, tiny_vit(), device="cpu", compile=True)


def test_a_run_refuses_to_compile_before_it_stores_anything(data, surrogate_folder, cogo, tmp_path):
    models = "--surrogate", surrogate_folder, "--target", surrogate_folder
    out = tmp_path / "run"
    result = cogo("run", "--data", data, *models, "--out", out, "--device", "cpu", "--compile")
    assert (result.status, "cannot be compiled" in result.err) == (2, True)
    assert not list(out.rglob("*.parquet"))
