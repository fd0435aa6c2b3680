"""A user's own views, rules and losses, from Python and through entry points."""

import re
import sys

import pytest
import torch

import cogo_runtime
from cogo_runtime.attacks.presets import parse_attack
from cogo_runtime.report.png_export import export_images
from cogo_runtime.report.sweeps import find_sweeps
from support import ROOT, make_images, tiny_vit

PIXELS, LABELS, MODEL = make_images(2), [3, 7], tiny_vit()
EXAMPLES = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
PARTS, PRESET = (code for language, code in EXAMPLES if language == "python" and "class " in code)
ENTRY_POINTS = next(code for language, code in EXAMPLES if language == "toml")


def attack(method):
    return cogo_runtime.attack(PIXELS, LABELS, MODEL, method, precision="fp32")


def run_code(code):
    namespace = {"__name__": "my_attack"}
    exec(code, namespace)
    return namespace


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs the manual's example package."""
    site = tmp_path / "site"
    (site / "my_attack-1.dist-info").mkdir(parents=True)
    (site / "my_attack.py").write_text(PARTS + PRESET)
    (site / "my_attack-1.dist-info/METADATA").write_text("Name: my-attack\nVersion: 1\n")
    points = ENTRY_POINTS.replace("project.entry-points.", "").replace('"', "")
    points = points.replace("view]\n", "view]\nbroken = absent:View\nwrong = my_attack:margin\n")
    (site / "my_attack-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(site)
    yield
    sys.modules.pop("my_attack", None)


@pytest.mark.usefixtures("plugin")
def test_each_part_works_alike_from_python_and_by_name():
    own, tgr = run_code(PARTS), cogo_runtime.build_attack("tgr:steps=2")
    plain = attack(tgr)
    assert torch.equal(plain, attack("tgr:steps=2"))
    for setting, part in {
        "view=gain": {"views": [own["RandomGain"]()]},
        "rule=clip": {"rules": [own["ClipOutliers"]()]},
        "loss=margin": {"loss": own["margin"]},
    }.items():
        assembled = attack(tgr.extended("mine", **part))
        assert torch.equal(assembled, attack(f"tgr:steps=2,{setting}"))
        assert not torch.equal(assembled, plain)


@pytest.mark.usefixtures("plugin")
def test_a_plugin_runs_and_is_listed_on_the_command_line(cogo, data, surrogate_folder, tmp_path):
    result = cogo(
        *("run", "--data", data, "--surrogate", surrogate_folder, "--target", surrogate_folder),
        *("--attack", "mine:steps=2,spread=0.5", "--attack", "mim:view=gain,samples=2"),
        *("--backend", "torch", "--out", tmp_path / "run"),
    )
    assert result.status == 0, result.err
    assert "mine:spread=0.5,steps=2" in result.out
    assert re.search(r"mine \(50 gradient.*view: .*gain", cogo("list", "attacks").out, re.S)


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("mim:view=gian", "Did you mean 'gain'"),
        ("mim:view=broken", "absent:View.*No module named 'absent'"),
        ("mim:view=wrong", "not a cogo_runtime.View"),
        ("mine:samples=0", "at least 1"),
        ("tgr:view=sini", "Add samples=5"),
        ("mim:rule=dim", "Unknown rule 'dim'"),
    ],
)
def test_a_part_that_cannot_be_had_is_named(method, message):
    with pytest.raises(cogo_runtime.CogoError, match=message):
        attack(method)


EDITABLE = """
import cogo_runtime
POWER = 1
def helper(x): return x * 2
class Scaled(cogo_runtime.View):
    def __init__(self, gain): self.gain = gain
    def __call__(self, images, draws, state): return helper(images) ** POWER * self.gain + 0.1
def loss_with(shift): return lambda logits, labels: logits[:, 0] + shift
mine = cogo_runtime.Attack("mine", 1, views=(Scaled(0.5),), loss=loss_with(3))
"""


@pytest.mark.parametrize(
    "edit",
    [
        ("POWER = 1", "POWER = 2"),
        ("* 2", "* 4"),
        ("+ 0.1", "- 0.1"),
        ("0.5", "0.6"),
        ("(3)", "(4)"),
    ],
)
def test_an_edit_to_a_users_code_changes_the_attacks_record(edit):
    same, again, edited = (
        parse_attack(run_code(code)["mine"]).parameters()
        for code in (EDITABLE, "\n\n" + EDITABLE, EDITABLE.replace(*edit))
    )
    assert same == again != edited


def test_a_run_never_mixes_the_images_of_edited_code(data, tmp_path):
    def evaluate(code):
        return cogo_runtime.evaluate(data, MODEL, [run_code(code)["mine"]], MODEL, tmp_path / "run")

    assert evaluate(EDITABLE).cells == evaluate(EDITABLE).cells
    with pytest.raises(cogo_runtime.CogoError, match="mine"):
        evaluate(EDITABLE.replace("POWER = 1", "POWER = 2"))


class Rounding(cogo_runtime.View):
    def __call__(self, images, draws, state):
        return (images.detach() * 4).round() / 4


class RoundingAtView(Rounding):
    differentiated = False


class Flattening(cogo_runtime.View):
    def __call__(self, images, draws, state):
        return images.flatten(0, 1)


class Pooling(cogo_runtime.View):
    def __call__(self, images, draws, state):
        return torch.nn.functional.avg_pool2d(images, 2)


class Forgetful(cogo_runtime.Rule):
    def __call__(self, gradient, site, draws):
        gradient * 2


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"views": (Rounding(),)}, "differentiated = False"),
        ({"views": (Flattening(),)}, "Flattening returned shape"),
        ({"views": (Flattening,)}, "instances of cogo_runtime.View"),
        ({"rules": (Forgetful(),)}, "Forgetful returned NoneType"),
        ({"views": (Pooling(),)}, r"Pooling failed on shapes \[2, 1, 3, 32, 32\]"),
        ({"loss": torch.nn.functional.cross_entropy}, "reduction='none'"),
        ({"samples": 0}, "samples"),
    ],
)
def test_a_faulty_part_is_named(parts, message):
    with pytest.raises(cogo_runtime.CogoError, match=message):
        attack(cogo_runtime.Attack("mine", **parts))


def test_the_gradient_passes_unchanged_through_a_view_that_is_not_differentiated():
    alone = cogo_runtime.Attack("alone", 2, views=(RoundingAtView(),))
    after_identity = cogo_runtime.build_attack("dim:probability=0,steps=2")
    assert torch.equal(attack(alone), attack(after_identity.extended("both", [RoundingAtView()])))
    assert not torch.equal(attack(alone), attack(after_identity))


@pytest.mark.parametrize(
    "code",
    [
        "import kit.losses\ndef loss(logits, labels): return kit.losses.first(logits)",
        "def loss(logits, labels):\n    from kit.losses import first\n    return first(logits)",
    ],
)
def test_an_edit_inside_a_users_package_changes_the_record(code, tmp_path, monkeypatch):
    def record(folder, column):
        (folder / "kit").mkdir(parents=True)
        (folder / "kit/__init__.py").touch()
        (folder / "kit/losses.py").write_text(f"def first(logits): return logits[:, {column}]")
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            mine = cogo_runtime.Attack("mine", loss=run_code(code)["loss"])
            parameters = parse_attack(mine).parameters()
        del sys.modules["kit"], sys.modules["kit.losses"]
        return parameters

    assert record(tmp_path / "a", 0) == record(tmp_path / "b", 0) != record(tmp_path / "c", 1)


@pytest.mark.usefixtures("plugin")
def test_a_plugins_parameter_gets_a_sweep_curve(data):
    report = cogo_runtime.evaluate(data, MODEL, "mine:steps=1", MODEL, sweep={"spread": [0, 0.5]})
    assert [(s.parameter, list(s.rows)) for s in find_sweeps(report.rows)] == [("spread", [0, 0.5])]


def test_attacks_with_similar_names_get_their_own_folders(data, tmp_path):
    attacks = [cogo_runtime.Attack(name, 1) for name in ("ours", "ours*", "clean")]
    cogo_runtime.evaluate(data, MODEL, attacks, MODEL, tmp_path / "run")
    assert len(export_images(tmp_path / "run", tmp_path / "png", with_clean=True)) == 4
