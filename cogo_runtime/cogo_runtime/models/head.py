"""Finds the layer that turns a model's pooled features into its logits."""

from typing import Any

from torch import nn

from cogo_runtime.models.huggingface import Logits, is_transformers_model

_TRANSFORMERS_HEADS = ("classifier", "cls_classifier", "distillation_classifier")


def is_headless(module: nn.Module) -> bool:
    """Whether this timm or Hugging Face model gives pooled features in place of logits."""
    if isinstance(module, Logits):
        return module.model.config.num_labels == 0
    return getattr(module, "num_classes", None) == 0


def head_layer(module: nn.Module) -> str | None:
    """The name of the linear layer whose input is the pooled features, if there is one.

    Ask before the module is tuned, which swaps its linear layers but keeps their names.
    """
    linears = {layer: name for name, layer in module.named_modules() if _is_linear(layer)}
    if not linears:
        return None
    last = next(reversed(linears))
    # A library's model knows its head, or that it has none, inside a user's wrapper too.
    for model in module.modules():
        if (heads := declared_heads(model)) and last in model.modules():
            inside = [layer for layer in heads[0].modules() if _is_linear(layer)]
            return linears[inside[-1]] if inside else None
    return linears[last]


def declared_heads(model: Any) -> list[nn.Module]:
    """A timm or transformers model's head; two if it is distilled. Empty for other modules."""
    if is_transformers_model(model):
        return [getattr(model, name) for name in _TRANSFORMERS_HEADS if hasattr(model, name)]
    if hasattr(model, "get_classifier") and hasattr(model, "reset_classifier"):
        heads = model.get_classifier()
        return list(heads) if isinstance(heads, tuple) else [heads]
    return []


def _is_linear(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear)
