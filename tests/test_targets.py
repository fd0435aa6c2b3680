"""Targets: the export cache, and users' model files."""

import shutil
from functools import partial

import pytest
import safetensors.torch
import timm
import torch

from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_values, hash_weights
from cogo_engine.target import scores_key
from cogo_engine.torch_runner import TorchRunner
from cogo_export import cache
from cogo_runtime.models.family import family_of
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import adopt_target, open_target
from cogo_runtime.models.timm_names import pinned_name
from graphs import PIXELS, STATISTICS, normalised, write_linear_onnx, write_toml
from support import CPU, plain_timm_scores, save_checkpoint, tiny_vit


def target(reference, backend="auto"):
    return open_target(resolve_spec(reference), backend, "cpu")


def test_a_toml_can_ask_for_timms_centre_crop(target_folder, tmp_path):
    toml = write_toml(tmp_path, f"model = '{target_folder}'\ncrop = 0.875\nbackend = 'torch'")
    expected = plain_timm_scores(target_folder, PIXELS, crop=0.875)
    torch.testing.assert_close(target(toml)(PIXELS), expected, atol=1e-5, rtol=0)


def test_a_bare_checkpoint_works_through_a_toml(tmp_path):
    model = timm.create_model("test_vit", num_classes=7, img_size=32).eval()
    safetensors.torch.save_model(model, tmp_path / "tuned.safetensors")
    lines = "model = 'tuned.safetensors'\narchitecture = 'test_vit'\nsize = 32\n"
    with pytest.raises(CogoError, match="which architecture"):
        target(tmp_path / "tuned.safetensors")
    with pytest.raises(CogoError, match="normalisation is unknown"):
        target(write_toml(tmp_path, lines))
    scores = target(write_toml(tmp_path, lines + STATISTICS), "torch")(PIXELS)
    expected = model(torch.from_numpy(normalised(PIXELS)))
    torch.testing.assert_close(scores.float(), expected, atol=1e-5, rtol=0)
    with pytest.raises(CogoError, match="architecture matches"):
        target(write_toml(tmp_path, lines.replace("test_vit", "test_vit2") + STATISTICS))


@pytest.fixture
def exports(monkeypatch, tmp_path):
    """Counts exports, into an empty cache."""
    monkeypatch.setenv("COGO_CACHE", str(tmp_path / "cache"))
    calls, export = [], cache.export_forward
    monkeypatch.setattr(cache, "export_forward", lambda *a: calls.append(a) or export(*a))
    return calls


def test_a_model_is_exported_once_and_again_when_it_or_its_graph_changes(exports, tmp_path):
    folder = save_checkpoint(tiny_vit(depth=1), tmp_path / "model")
    first = target(folder)(PIXELS)
    assert torch.equal(target(folder)(PIXELS), first)
    assert len(exports) == 1

    (weights,) = (tmp_path / "cache").rglob("*.data")
    weights.write_bytes(bytes(weights.stat().st_size))
    assert torch.equal(target(folder)(PIXELS), first)
    assert len(exports) == 2

    save_checkpoint(tiny_vit(depth=1, seed=5), folder)
    assert not torch.equal(target(folder)(PIXELS), first)
    assert len(exports) == 3


def test_a_graph_that_disagrees_with_pytorch_is_not_used(target_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("COGO_CACHE", str(tmp_path))
    export, other = cache.export_forward, tiny_vit(img_size=48, depth=1, seed=7)
    monkeypatch.setattr(cache, "export_forward", lambda module, *rest: export(other, *rest))
    with pytest.raises(CogoError, match=r"different scores.*--backend torch"):
        target(target_folder)


def test_equal_weights_in_another_architecture_have_another_fingerprint(tmp_path):
    first, second = (
        target(save_checkpoint(tiny_vit(num_heads=heads), tmp_path / str(heads)), "torch")
        for heads in (2, 4)
    )
    assert first.weights_hash == second.weights_hash
    assert first.fingerprint != second.fingerprint


def test_an_onnx_file_finds_its_toml_and_is_never_guessed_at(tmp_path):
    path = write_linear_onnx(tmp_path)
    with pytest.raises(CogoError, match=r"(?s)does not say how.*linear\.toml.*mean ="):
        target(path)
    write_toml(tmp_path, f"model = 'linear.onnx'\n{STATISTICS}").rename(tmp_path / "linear.toml")
    assert target(path).preprocessing.mean == (0.4, 0.5, 0.3)
    with pytest.raises(CogoError, match="PyTorch cannot run"):
        target(path, "torch")


def test_external_weights_are_part_of_the_fingerprint(tmp_path):
    write_linear_onnx(tmp_path, raw=True, save_as_external_data=True, location="weights.bin")
    before = target(tmp_path / "linear.onnx").fingerprint
    weights = tmp_path / "weights.bin"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert target(tmp_path / "linear.onnx").fingerprint != before
    weights.unlink()
    with pytest.raises(CogoError, match=r"weights are in 'weights\.bin'"):
        target(tmp_path / "linear.onnx")


@pytest.mark.parametrize(
    ("convention", "settings", "message"),
    [
        ({}, "maen = 0.5\nstd = 0.5", "Did you mean 'mean'"),
        ({}, "mean = 0.5", "both mean and std"),
        ({}, "mean = 127.5\nstd = 127.5", "pixel_range = 255"),
        ({}, "mean = 0.5\nstd = 0", "greater than 0"),
        ({}, "mean = [0.5, 0.5]\nstd = 1", "one for each channel"),
        ({}, STATISTICS + "size = 64", r"takes \(32, 32\)"),
        ({}, STATISTICS + "layout = 'nhwc'", "takes 32 channels"),
        ({}, STATISTICS + "channels = 'grey'", "takes 3 channels"),
        ({}, STATISTICS + "architecture = 'resnet18'", "does not apply"),
        ({}, "mean = 0,5", "not valid TOML"),
        ({"raw": True}, STATISTICS, "uint8 pixels"),
        ({"ending": "class"}, STATISTICS, "classes or a table, not scores"),
        ({"free_size": True}, STATISTICS, "no fixed size"),
        ({"outputs": 2}, STATISTICS, "holds the class scores"),
    ],
)
def test_a_wrong_toml_is_refused(convention, settings, message, tmp_path):
    write_linear_onnx(tmp_path, **convention)
    with pytest.raises(CogoError, match=message):
        target(write_toml(tmp_path, f"model = 'linear.onnx'\n{settings}"))


def test_broken_model_files_are_named(tmp_path, target_folder):
    (tmp_path / "cut.onnx").write_bytes(write_linear_onnx(tmp_path).read_bytes()[:100])
    with pytest.raises(CogoError, match=r"cut\.onnx: cannot be read as ONNX"):
        target(tmp_path / "cut.onnx")
    folder = shutil.copytree(target_folder, tmp_path / "copy")
    (folder / "model.safetensors").write_bytes(b"version https://git-lfs")
    with pytest.raises(CogoError, match=r"model\.safetensors: cannot be loaded"):
        target(folder)


def test_pickles_are_never_opened(tmp_path, target_folder, monkeypatch):
    folder = shutil.copytree(target_folder, tmp_path / "copy")
    (folder / "model.safetensors").unlink()
    torch.save(tiny_vit().state_dict(), folder / "pytorch_model.bin")
    monkeypatch.setattr(torch, "load", lambda *args, **options: pytest.fail("unpickled"))
    for reference in (folder, folder / "pytorch_model.bin"):
        with pytest.raises(CogoError, match="safetensors"):
            target(reference)


def test_timm_names_resolve_to_their_full_tag():
    for spelling in ("resnet18", "ResNet18.a1_in1k", "timm/resnet18.a1_in1k"):
        assert pinned_name(spelling) == "resnet18.a1_in1k"
    with pytest.raises(CogoError, match=r"Use one of: .*resnet18\.tv_in1k"):
        pinned_name("resnet18.nonsense")
    with pytest.raises(CogoError, match="Use a local checkpoint"):
        pinned_name("vit_small_patch16_18x2_224")


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("cait_xxs24_224", "vit"),
        ("visformer_tiny", "vit"),
        ("levit_128s", "vit"),
        ("mobilevitv2_050", "vit"),
        ("botnet26t_256", "vit"),
        ("seresnet18", "cnn"),
        ("resnest14d", "cnn"),
        ("resnet50_clip", "cnn"),
        ("tf_efficientnet_b0.ap_in1k", "cnn"),
        ("inception_v3.tf_in1k", "cnn"),
        ("inception_v3.tf_adv_in1k", "defended"),
        ("inception_resnet_v2.tf_ens_adv_in1k", "defended"),
        ("mixer_s32_224", "other"),
        ("poolformer_s12", "other"),
    ],
)
def test_a_timm_model_shows_its_family(name, family):
    with torch.device("meta"):
        assert family_of(timm.create_model(name)) == family


def test_what_cannot_be_looked_into_has_no_family_unless_stated(tmp_path):
    assert adopt_target(tiny_vit(), "timm", "auto", "cpu").describe()["family"] == "vit"
    assert adopt_target(torch.flatten, "function", "auto", "cpu").describe()["family"] == "other"
    assert target(write_linear_onnx(tmp_path, raw=True)).describe()["family"] == "other"
    stated = target(write_toml(tmp_path, "model = 'linear.onnx'\nfamily = 'CNN'"))
    assert stated.describe()["family"] == "cnn"


def test_stating_a_family_keeps_stored_scores(target_folder, tmp_path):
    derived = target(target_folder, "torch")
    toml = write_toml(tmp_path, f"model = '{target_folder}'\nfamily = 'defended'")
    stated = target(toml, "torch")
    description = stated.describe()
    assert (derived.describe()["family"], description.pop("family")) == ("vit", "defended")
    del description["unordered_hash"], description["precision"]
    assert scores_key(stated) == scores_key(derived) == hash_values(stated.fingerprint, description)


def test_batch_norm_statistics_count_as_weights():
    model = torch.nn.BatchNorm2d(3)
    before = hash_weights(torch.nn.Sequential(model))
    assert hash_weights(model) == before
    model.running_mean += 1
    assert hash_weights(model) != before


def test_torch_targets_run_in_true_fp32_and_restore_the_callers_setting(request):
    matmul, seen = torch.backends.cuda.matmul, []
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    model = torch.nn.Identity()
    model.register_forward_hook(
        lambda *_: seen.extend([matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision])
    )
    TorchRunner(model, CPU)(PIXELS)
    assert (seen, matmul.fp32_precision) == (["ieee", "ieee"], "tf32")
