"""Gives a surrogate the user's classes, each made of some of its own."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from cogo_engine.devices import CPU
from cogo_engine.errors import CogoError
from cogo_runtime.data.class_map import read_class_map
from cogo_runtime.data.classes import Classes, ModelClasses
from cogo_runtime.models.class_names import stated_names
from cogo_runtime.models.classifier import Classifier

_LEFT_OUT = -1e4  # finite in fp16 too


class MappedLogits(nn.Module):
    """A class's probability is the sum of those of its members."""

    def __init__(self, model: nn.Module, members: Tensor, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.pretrained_cfg = {"label_names": names}
        self.offsets: Tensor
        self.register_buffer("offsets", torch.where(members, 0.0, _LEFT_OUT))

    def forward(self, inputs: Tensor) -> Tensor:
        return (self.model(inputs)[:, None].float() + self.offsets).logsumexp(2)


def with_class_map(model: Classifier, path: Path) -> Classifier:
    if model.headless:
        raise CogoError(f"{model.name} has no classes to map. Remove the class map.")
    blank = torch.zeros(1, 3, *model.preprocessing.size, dtype=torch.uint8)
    count = model.module(model.preprocessing(blank, CPU)).shape[1]
    mapped = read_class_map(
        path, Classes(ModelClasses(model.name, count, stated_names(model.module)))
    )
    members = torch.zeros(len(mapped), count, dtype=torch.bool)
    for row, each in zip(members, mapped, strict=True):
        row[sorted(each.members)] = True
    names = [each.name for each in mapped]
    return replace(model, module=MappedLogits(model.module, members, names).eval())
