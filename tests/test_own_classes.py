"""Class maps and the feature loss."""

import pytest
import timm
import torch
import torch.nn.functional as F

import cogo_runtime
from cogo_runtime import CogoError
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.surrogate.loading import load_surrogate
from support import CPU, make_images, normalise, save_checkpoint, tiny_vit
from tints import TintModel, write_tint_target, write_tints
from tiny_transformers import save_transformers

IMAGES = make_images(4)
MAP = "label,surrogate_class\n0,3\n0,4\n1,0\n2,9\n"


@pytest.fixture
def mapped(surrogate_folder, tmp_path):
    def load(text):
        (tmp_path / "map.csv").write_text(text)
        (tmp_path / "s.toml").write_text(f"model = '{surrogate_folder}'\nclass_map = 'map.csv'\n")
        return load_surrogate(resolve_spec(tmp_path / "s.toml"), CPU, "fp32")

    return load


@pytest.mark.parametrize(
    "text",
    [
        MAP,
        "\ufeffOur classes\r\nLabel;Surrogate class\r\n2;9.0\r\n\r\n0;3\r\n0; 4\r\n1;0\r\n;\r\n",
        "surrogate_class\tlabel\n3\t0\n4\t0\n0\t1\n9\t2\n9\t2\n",
    ],
)
def test_a_mapped_class_sums_its_members_probabilities(mapped, surrogate_folder, text):
    model = timm.create_model(f"local-dir:{surrogate_folder}", pretrained=True).eval()
    own = model(normalise(model, IMAGES / 255)).softmax(1)
    expected = torch.stack([own[:, 3] + own[:, 4], own[:, 0], own[:, 9]], 1)
    found = mapped(text).scores(IMAGES).softmax(1)
    torch.testing.assert_close(found, F.normalize(expected, p=1), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MAP + "1,3\n", "in classes 0 and 1"),
        (MAP + "4,5\n", "no row for class 3"),
        (MAP + "1,10\n", "below 10"),
        (MAP + "cat,1\n", "class indices"),
        ("0,3\n1,4\n", "no header"),
        ("label,surrogate_class,name\n0,1,Cat\n0,2,cat\n0,3,dog\n", "line 4.*one name"),
    ],
)
def test_a_wrong_map_is_refused(mapped, text, cause):
    with pytest.raises(CogoError, match=f"map.csv.*{cause}"):
        mapped(text)


def test_another_map_is_another_surrogate(mapped):
    assert mapped(MAP).fingerprint != mapped(MAP.replace("2,9", "2,8")).fingerprint


def test_cogo_attacks_through_a_map(mapped, tmp_path):
    surrogate = mapped(MAP)
    found = cogo_runtime.attack(IMAGES, None, tmp_path / "s.toml", "cogo:samples=2")
    assert (surrogate.predict(found) != surrogate.predict(IMAGES)).sum() >= 3


@pytest.mark.parametrize("method", ["mim", "cogo:samples=2", "tgr", "dim"])
def test_the_feature_loss_moves_features_far_more_than_noise(method):
    model = tiny_vit()

    def distance(name):
        found = cogo_runtime.attack(IMAGES, None, model, name, progress=False)
        before, after = (
            model.forward_head(model.forward_features(normalise(model, x / 255)), pre_logits=True)
            for x in (IMAGES, found)
        )
        return 1 - F.cosine_similarity(before, after)

    name = method + (",loss=features" if ":" in method else ":loss=features")
    assert (distance(name) > 10 * distance("noise")).all()


def test_the_feature_loss_ignores_labels():
    first, second = (
        cogo_runtime.attack(IMAGES, labels, tiny_vit(), "mim:loss=features", progress=False)
        for labels in (None, [500, 1, 2, 3])
    )
    assert first.equal(second)


def test_the_feature_loss_has_no_goal():
    with pytest.raises(CogoError, match="features"):
        cogo_runtime.attack(IMAGES, None, tiny_vit(), "mim:loss=features", target_labels=[1] * 4)


def test_a_backbone_attacks_a_target_with_other_classes(tmp_path):
    save_transformers("Dinov2Model", tmp_path / "backbone")
    arguments = write_tints(tmp_path / "data", 12), tmp_path / "backbone"
    options = {"targets": write_tint_target(tmp_path), "progress": False}
    with pytest.raises(CogoError, match="loss=features"):
        cogo_runtime.evaluate(*arguments, attacks="mim", **options)
    report = cogo_runtime.evaluate(*arguments, attacks="cogo:samples=1,loss=features", **options)
    assert {cell.clean_correct for cell in report.cells} == {12}


@pytest.mark.parametrize("method", ["noise", "mim", "pgd", "square:queries=5"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_grey_surrogate_spends_the_whole_budget_on_brightness(tmp_path, method, channels):
    shape = {"input_size": (channels, 32, 32), "mean": (0.5,) * channels, "std": (0.5,) * channels}
    model = tiny_vit(in_chans=channels, pretrained_cfg_overlay=shape)
    save_checkpoint(model, tmp_path / "vit")
    (tmp_path / "s.toml").write_text("model = 'vit'\nchannels = 'grey'\n")
    grey = IMAGES[:, :1].repeat(1, 3, 1, 1)
    found = cogo_runtime.attack(grey, None, tmp_path / "s.toml", method)
    assert (found == found[:, :1]).all()
    assert (found != grey).float().mean() > 0.5


def test_folders_that_number_all_of_a_few_classes_are_labels(tmp_path):
    data = write_tints(tmp_path / "data", 6)
    (data / "labels.csv").unlink()
    for path in sorted(data.iterdir()):
        (folder := data / str(int(path.stem) % 3)).mkdir(exist_ok=True)
        path.rename(folder / path.name)
    report = cogo_runtime.evaluate(data, TintModel(), "noise", write_tint_target(tmp_path))
    assert [(cell.reference, cell.clean_correct) for cell in report.cells] == [("labels", 6)]
