"""Tells a library's model, whose behaviour is known, from one with a user's code in it."""

from torch import nn

_LIBRARIES = ("timm.", "torch.nn.", "transformers.", "cogo_runtime.")


def is_library_code(module: nn.Module) -> bool:
    return all(type(layer).__module__.startswith(_LIBRARIES) for layer in module.modules())


def is_unmodified(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks
    return not any(hooks) and "forward" not in vars(layer)


def is_plain_library_code(module: nn.Module) -> bool:
    return is_library_code(module) and all(map(is_unmodified, module.modules()))
