"""Sweeps, attacks given as objects, and when a run reuses its images."""

import json
from dataclasses import replace

import numpy as np
import pytest

from cogo_engine.errors import CogoError
from cogo_runtime import api
from cogo_runtime.attacks.presets import PRESETS, build_attack, parse_attack
from cogo_runtime.run import shards
from cogo_runtime.run.options import RunOptions
from cogo_runtime.run.request import read_request

QUICK = "cogo:samples=2,steps=1"


def request(**options):
    parsed = RunOptions.from_options({"data": ".", "out": "."} | options)
    return read_request(parsed, "resnet18", "resnet18")


def names(**options):
    return [attack.name for attack in request(**options).attacks]


@pytest.fixture
def evaluate(data, surrogate_folder, target_folder, tmp_path):
    models = {"surrogates": surrogate_folder, "targets": target_folder, "backend": "torch"}
    return lambda attacks, **options: api.evaluate(
        data, attacks=attacks, out=tmp_path / "run", limit=2, **models | options
    )


def test_a_sweep_is_a_product_over_the_attacks_that_have_the_parameter():
    swept = names(attack=["noise", "mim", "cogo:pairs=3"], sweep=["Gamma=0, 1/2", "steps=2,10"])
    assert swept == [
        *("noise", "mim:steps=2", "mim"),
        *("cogo:gamma=0,pairs=3,steps=2", "cogo:gamma=0,pairs=3"),
        *("cogo:gamma=0.5,pairs=3,steps=2", "cogo:gamma=0.5,pairs=3"),
    ]


@pytest.mark.parametrize("values", ["0,1,1.0", [0, 1], range(2), np.linspace(0, 1, 2)])
def test_values_come_in_any_form_and_count_once(values):
    assert names(sweep={"gamma": values}) == ["cogo:gamma=0", "cogo"]


def test_eps_is_swept_like_a_parameter():
    assert request(sweep="eps=4/255,8/255").budgets == [4, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": "gama=0,1"}, "Did you mean 'gamma'"),
        ({"sweep": "gamma=0,1", "attack": "mim"}, "none of this run's attacks"),
        ({"sweep": "gamma=0,1", "attack": "cogo:gamma=1"}, "sets gamma, and --sweep varies it"),
        ({"sweep": "steps=1,many"}, "--sweep on cogo: steps = 'many'"),
        ({"sweep": "gamma"}, "like gamma=0,0.5,1"),
        ({"sweep": "gamma=0,,1"}, "a value is missing"),
        ({"sweep": {"gamma": []}}, "a value is missing"),
        ({"sweep": ["gamma=0", "GAMMA=1"]}, "given twice"),
        ({"sweep": "eps=4/255", "eps": "8/255"}, "both set the budget"),
        ({"sweep": {"gamma": range(900), "pairs": range(900)}}, "810,000 attacks"),
    ],
)
def test_bad_sweeps_are_refused(options, message):
    with pytest.raises(CogoError, match=message):
        request(**options)


def test_a_swept_attack_is_the_one_typed_in_full(
    cogo, evaluate, surrogate_folder, target_folder, tmp_path
):
    typed = evaluate([f"{QUICK},gamma=0", f"{QUICK},gamma=2"])
    (tmp_path / "sweep.toml").write_text(
        f"data = 'data'\nsurrogate = '{surrogate_folder}'\ntarget = '{target_folder}'\n"
        f"attack = '{QUICK}'\nlimit = 2\nbackend = 'torch'\n[sweep]\ngamma = [0, 2]\n"
    )
    for out, more in (("file", []), ("option", ["--sweep", "gamma=0,2"])):
        assert cogo("run", tmp_path / "sweep.toml", "--out", tmp_path / out, *more).status == 0
        made = {path.name for path in (tmp_path / out / "images").iterdir()}
        assert len(made) == 3
        assert made > {images.key for images in typed.run.sets}


def test_attacks_may_be_objects(evaluate):
    mine = replace(build_attack("mim:steps=1"), name="mine")
    report = evaluate([mine, parse_attack("mim")], sweep={"steps": [2]})
    assert [(c.attack, c.gradient_passes) for c in report.cells] == [
        ("mine", 1),
        ("mim:steps=2", 2),
    ]
    assert len(evaluate(mine).cells) == 2

    with pytest.raises(CogoError, match=r"another attack called 'mine'.*steps was 1 and is now 3"):
        evaluate(replace(mine, steps=3))
    with pytest.raises(CogoError, match="Two different attacks are called 'mine'"):
        evaluate([mine, replace(mine, steps=3)])


def test_a_users_preset_does_not_inherit_the_images_of_its_namesake(evaluate):
    class Mine(PRESETS["mim"]):
        pass

    evaluate("mim:steps=1")
    with pytest.raises(CogoError, match="code was built in"):
        evaluate(Mine(steps=1))


def test_an_attack_that_never_made_an_image_may_be_mended(evaluate):
    mine = replace(build_attack("mim:steps=1"), name="mine")
    with pytest.raises((ZeroDivisionError, CogoError)):
        evaluate(replace(mine, loss=lambda logits, labels: 1 / 0))
    report = evaluate(mine)
    assert (report.complete, len(report.cells)) == (True, 1)


def test_a_parameter_added_by_a_later_release_reuses_the_images(evaluate, tmp_path, monkeypatch):
    evaluate("mim:steps=1")
    path = tmp_path / "run" / "run.json"
    manifest = json.loads(path.read_text())
    (images,) = manifest["sets"]
    del images["parameters"]["momentum"]
    for folder in list((tmp_path / "run").rglob(images["key"])):
        folder.rename(folder.with_name("earlier"))
    images["key"] = "earlier"
    path.write_text(json.dumps(manifest))

    monkeypatch.delattr(shards, "attack_images")
    assert len(evaluate("mim:steps=1").cells) == 1


def test_a_file_takes_an_ensembles_members_from_its_own_folder(
    cogo, data, surrogate_folder, target_folder, tmp_path
):
    (tmp_path / "a").symlink_to(surrogate_folder)
    (tmp_path / "b").symlink_to(target_folder)
    (tmp_path / "both.toml").write_text(
        "data = 'data'\nsurrogate = 'a+b'\ntarget = 'b'\nattack = 'noise'\nbackend = 'torch'\n"
    )
    result = cogo("run", tmp_path / "both.toml", "--out", tmp_path / "run", "--format=json")
    (cell,) = json.loads(result.out)["cells"]
    assert (cell["surrogate"], cell["white_box"]) == (f"{tmp_path}/a+{tmp_path}/b", True)
