"""Hugging Face classifiers, against plain transformers."""

import json
import shutil
import sys

import huggingface_hub
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.models.classifier import adopt_module, load_classifier
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import adopt_target, open_target
from cogo_runtime.surrogate.loading import load_surrogate
from opened_data import open_data
from support import CLASSES, CPU, SHARED_DATA, make_images, relative_error

PIXELS = make_images(3, (40, 40))
STATISTICS = {"image_mean": [0.4, 0.5, 0.3], "image_std": [0.2, 0.3, 0.25]}
SQUARE = {"height": 32, "width": 32}


def tiny_model(kind=transformers.ViTForImageClassification):
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = kind.config_class(
        image_size=32, patch_size=8, num_hidden_layers=1, num_labels=CLASSES, **shape
    )
    config.initializer_range = 0.3
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return kind(config).eval()


@pytest.fixture
def folder(tmp_path):
    tiny_model().save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessorPil(size=SQUARE, **STATISTICS).save_pretrained(tmp_path / "vit")
    return tmp_path / "vit"


def target(reference, backend="torch"):
    return open_target(resolve_spec(reference), backend, "cpu")


def plain_model(source):
    return transformers.AutoModelForImageClassification.from_pretrained(source, use_kernels=False)


def plain_scores(source, pixels=PIXELS):
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    images = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]
    return plain_model(source)(**processor(images, return_tensors="pt")).logits.detach().double()


def assert_scores(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_toml(folder, text):
    folder.with_suffix(".toml").write_text(f"model = '{folder.name}'\n{text}")
    return folder.with_suffix(".toml")


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
def test_a_folder_scores_as_plain_transformers_does(backend, folder):
    opened = target(folder, backend)
    assert_scores(opened(PIXELS), plain_scores(folder))
    assert (opened.describe()["backend"], opened.describe()["family"]) == (backend, "vit")


@pytest.mark.parametrize(
    ("processor", "settings"),
    [
        ("ViT", {"size": SQUARE, "resample": 3, "rescale_factor": 1 / 127.5, **STATISTICS}),
        ("ViT", {"size": SQUARE, "do_normalize": False, **STATISTICS}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 1.0}),
        ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "include_top": True, **STATISTICS}),
    ],
)
def test_each_processors_own_steps_are_followed(processor, settings, folder):
    getattr(transformers, f"{processor}ImageProcessorPil")(**settings).save_pretrained(folder)
    assert_scores(target(folder)(PIXELS), plain_scores(folder))


def test_a_toml_can_ask_for_the_processors_centre_crop(folder):
    size = {"height": 64, "width": 64}
    transformers.DeiTImageProcessorPil(size=size, crop_size=SQUARE).save_pretrained(folder)
    assert target(folder).preprocessing.size == (32, 32)
    assert_scores(target(write_toml(folder, "crop = 0.5"))(PIXELS), plain_scores(folder))


def test_a_convolutional_model_in_shards_is_loaded_whole(folder):
    (folder / "model.safetensors").unlink()
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=CLASSES
    )
    transformers.ResNetForImageClassification(config).save_pretrained(folder, max_shard_size="2KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    opened = target(folder)
    assert_scores(opened(PIXELS), plain_scores(folder))
    assert opened.describe()["family"] == "cnn"


def test_a_surrogate_has_the_gradient_of_plain_transformers(folder):
    images, labels = (make_images(2) / 255).requires_grad_(), torch.tensor([1, 2])
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in STATISTICS.values())
    logits = plain_model(folder)((images - mean) / std).logits
    (expected,) = torch.autograd.grad(F.cross_entropy(logits, labels, reduction="sum"), images)
    surrogate = load_surrogate(resolve_spec(folder), CPU, "fp32")
    actual = surrogate.gradient(images, labels, cross_entropy, {}).image
    assert relative_error(actual, expected) < 1e-4


def test_a_python_object_finds_its_processor_and_is_left_as_it_was(folder):
    model = plain_model(folder).train()
    opened = adopt_target(model, "mine", "auto", "cpu")
    assert_scores(opened(PIXELS), plain_scores(folder))
    assert opened.describe() | {"backend": "torch", "precision": "fp32"} == {
        key: value for key, value in target(folder).describe().items() if key != "preprocessing"
    }
    assert adopt_module(model, "mine").preprocessing.mean == (0.4, 0.5, 0.3)
    assert (model.training, model.name_or_path) == (True, str(folder))
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_kernels_from_the_hub_are_never_used(folder):
    assert not load_classifier(resolve_spec(folder)).module.model.use_kernels
    pytest.importorskip("kernels")
    model = transformers.AutoModelForImageClassification.from_pretrained(folder, use_kernels=True)
    assert not adopt_module(model, "mine").module.model.use_kernels
    assert model.use_kernels


def test_a_hub_name_fetches_one_revision_and_no_pickle(folder, monkeypatch):
    asked = []

    def download(name, revision, allow_patterns):
        offered = ["model.safetensors", "pytorch_model.bin", "modeling_vit.py"]
        fetched = huggingface_hub.utils.filter_repo_objects(offered, allow_patterns=allow_patterns)
        asked.append((name, list(fetched)))
        return str(folder)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    opened = target("Someone/tiny-vit")
    assert (opened.name, opened.fingerprint) == ("Someone/tiny-vit", target(folder).fingerprint)
    assert asked == [("Someone/tiny-vit", ["model.safetensors"])]


def test_the_fingerprint_follows_the_configuration_and_not_the_folder(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert target(copy).fingerprint == target(folder).fingerprint
    edit_json(copy / "config.json", num_attention_heads=4)
    assert target(copy).fingerprint != target(folder).fingerprint


def test_the_normalisation_is_never_guessed(folder):
    expected, model = plain_scores(folder), plain_model(folder)
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(CogoError, match="normalisation is unknown"):
        target(folder)
    with pytest.raises(CogoError, match="normalisation is unknown"):
        adopt_module(model, "mine")
    with pytest.raises(CogoError, match="could give its normalisation"):
        adopt_target(tiny_model(), "mine", "auto", "cpu")
    toml = write_toml(folder, "size = 32\nmean = [0.4, 0.5, 0.3]\nstd = [0.2, 0.3, 0.25]")
    assert_scores(target(toml)(PIXELS), expected)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config", {"architectures": ["ViTModel"]}, "no classifier head"),
        ("config", {"num_hidden_layers": 2}, "left random"),
        ("config", {"quantization_config": {"quant_method": "fp8"}}, "quantised"),
        ("preprocessor_config", {"do_rescale": False}, "range is unknown"),
        ("preprocessor_config", {"do_resize": False}, "sets no size"),
        ("preprocessor_config", {"resample": 4}, "interpolation set to"),
        ("preprocessor_config", {"size": {"height": 48, "width": 48}}, "48x48"),
        (
            "preprocessor_config",
            {"image_processor_type": "EfficientNetImageProcessor", "rescale_offset": True},
            "does more to a pixel",
        ),
    ],
)
def test_a_model_that_would_mislead_is_refused(file, changes, message, folder):
    edit_json(folder / f"{file}.json", **changes)
    with pytest.raises(CogoError, match=message):
        target(folder)


def test_pickles_are_never_opened(folder, monkeypatch):
    state = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(state, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    monkeypatch.setattr(torch, "load", lambda *args, **options: pytest.fail("unpickled"))
    with pytest.raises(CogoError, match="never opened"):
        target(folder)
    index = {"metadata": {}, "weight_map": {"classifier.bias": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(CogoError, match="cannot be loaded"):
        target(folder)


def test_code_that_comes_with_a_model_is_never_run(folder, monkeypatch):
    edit_json(folder / "config.json", attn_implementation="eager")
    assert load_classifier(resolve_spec(folder)).module.model.config._attn_implementation == "sdpa"

    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    with pytest.raises(CogoError, match="remote code is never run"):
        target(folder)
    assert not (folder / "ran").exists()


def test_without_transformers_the_error_says_what_to_install(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(CogoError, match=r"pip install 'transformers>=5\.27'"):
        target(folder)


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "crop"), [("google/vit-base-patch16-224", 1), ("microsoft/resnet-50", 0.875)]
)
def test_hub_models_score_photographs_as_plain_transformers_does(name, crop, tmp_path):
    images = open_data(SHARED_DATA / "imagenet-320", limit=2)
    pixels = torch.from_numpy(images.load(slice(None), (240, 240)))
    (tmp_path / "target.toml").write_text(f"model = '{name}'\ncrop = {crop}")
    assert_scores(target(tmp_path / "target.toml")(pixels), plain_scores(name, pixels))
