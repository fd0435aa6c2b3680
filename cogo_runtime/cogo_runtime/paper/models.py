"""The paper's thirteen models, and the weights that stand for them."""

from dataclasses import dataclass
from typing import Literal

Group = Literal["ViTs", "CNNs", "Defended CNNs"]


@dataclass(frozen=True)
class PaperModel:
    group: Group
    weights: str | None
    """A timm name with its tag. None where timm has no such weights."""
    ported: bool = False
    """The paper ran the TensorFlow original, and `weights` is timm's port of it."""


MODELS = {
    "ViT-B/16": PaperModel("ViTs", "vit_base_patch16_224.augreg_in21k_ft_in1k"),
    "CaiT-S/24": PaperModel("ViTs", "cait_s24_224.fb_dist_in1k"),
    "Visformer-S": PaperModel("ViTs", "visformer_small.in1k"),
    "DeiT-B": PaperModel("ViTs", "deit_base_distilled_patch16_224.fb_in1k"),
    "TNT-S": PaperModel("ViTs", "tnt_s_legacy_patch16_224.in1k"),
    "ConViT-B": PaperModel("ViTs", "convit_base.fb_in1k"),
    "Inc-v3": PaperModel("CNNs", "inception_v3.tf_in1k", ported=True),
    "Inc-v4": PaperModel("CNNs", "inception_v4.tf_in1k", ported=True),
    "IncRes-v2": PaperModel("CNNs", "inception_resnet_v2.tf_in1k", ported=True),
    "Res-101": PaperModel("CNNs", None),
    "Inc-v3-ens3": PaperModel("Defended CNNs", None),
    "Inc-v3-ens4": PaperModel("Defended CNNs", None),
    "IncRes-v2-ens3": PaperModel(
        "Defended CNNs", "inception_resnet_v2.tf_ens_adv_in1k", ported=True
    ),
}
