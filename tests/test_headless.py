"""Backbones without a classifier head, and finding the head of those with one."""

import pytest
import timm
import torch
import transformers
from torch import nn

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.models.classifier import load_classifier
from cogo_runtime.models.head import head_layer
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.surrogate.model import Surrogate
from support import CPU, DISTILLED, make_images, relative_error, save_checkpoint, tiny_vit
from tiny_transformers import save_transformers

INPUTS = make_images(2) / 255


def backbone(source, **settings):
    return load_classifier(resolve_spec(source).model_copy(update=settings), headless_ok=True)


@pytest.mark.parametrize("architecture", [None, "test_vit.r160_in1k"])
def test_a_headless_checkpoint_gives_features_only_when_asked(architecture, tmp_path):
    model = timm.create_model("test_vit", num_classes=0, img_size=32).eval()
    folder = save_checkpoint(model, tmp_path / "vit")
    spec = resolve_spec(folder).model_copy(update={"architecture": architecture, "size": (32,)})
    loaded = load_classifier(spec, headless_ok=True)
    assert (loaded.headless, head_layer(loaded.module)) == (True, None)
    assert torch.equal(loaded.module(INPUTS), model(INPUTS))
    with pytest.raises(CogoError, match="no classifier head"):
        load_classifier(spec)


def test_size_changes_a_checkpoints_resolution(tmp_path):
    folder = save_checkpoint(tiny_vit(num_classes=0, img_size=64), tmp_path / "vit")
    loaded = backbone(folder, size=(32,))
    assert (loaded.preprocessing.size, loaded.module(INPUTS).shape) == ((32, 32), (2, 32))


@pytest.mark.parametrize("kind", ["ViTModel", "DeiTModel", "Dinov2Model"])
def test_a_transformers_backbone_gives_its_class_token(kind, tmp_path):
    expected = save_transformers(kind, tmp_path)(INPUTS).last_hidden_state[:, 0]
    loaded = backbone(tmp_path)
    assert (loaded.headless, head_layer(loaded.module)) == (True, None)
    # DINOv2's classifier also reads the mean of the patches.
    torch.testing.assert_close(loaded.module(INPUTS)[:, :16], expected)
    with pytest.raises(CogoError, match="no classifier head"):
        load_classifier(resolve_spec(tmp_path))


def test_a_backbone_with_no_known_pooling_is_refused(tmp_path):
    transformers.ViTMAEConfig(architectures=["ViTMAEModel"]).save_pretrained(tmp_path)
    with pytest.raises(CogoError, match="how its features are pooled"):
        backbone(tmp_path)


@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters"])
def test_dinov2_has_gradient_sites_and_keeps_its_gradient(kind, tmp_path):
    model, labels = save_transformers(f"{kind}ForImageClassification", tmp_path), torch.arange(2)
    images = INPUTS.clone().requires_grad_()
    loss = cross_entropy(model((images - 0.5) / 0.5).logits, labels).sum()
    surrogate = Surrogate(backbone(tmp_path), CPU, torch.float32)
    surrogate.require_sites("qkv", "cogo")
    result = surrogate.gradient(INPUTS, labels, cross_entropy, {}, expose_qkv=True)
    assert len(result.qkv) == len(surrogate.sites_of("mlp")) == 2
    assert relative_error(result.image, torch.autograd.grad(loss, images)[0]) < 1e-4


def test_the_head_is_the_layer_that_reads_the_class_token(tmp_path):
    assert head_layer(tiny_vit()) == head_layer(tiny_vit(DISTILLED)) == "head"
    save_transformers("ViTForImageClassification", tmp_path / "a")
    save_transformers("DeiTForImageClassificationWithTeacher", tmp_path / "b")
    assert head_layer(backbone(tmp_path / "a").module) == "model.classifier"
    assert head_layer(backbone(tmp_path / "b").module) == "model.cls_classifier"
    assert not backbone(tmp_path / "a").headless


def test_a_users_module_has_its_last_linear_layer_unless_that_is_a_backbones():
    features = tiny_vit(num_classes=0)
    assert head_layer(nn.Sequential(features, nn.Linear(32, 8), nn.Linear(8, 2))) == "2"
    assert head_layer(nn.Sequential(nn.Identity(), tiny_vit(DISTILLED))) == "1.head"
    assert head_layer(nn.Sequential(nn.Identity(), features)) is None
    assert head_layer(nn.Conv2d(3, 2, 32)) is None
