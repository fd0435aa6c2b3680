"""Views, rules and losses by name: ours, and those that other packages add as entry points."""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any

from cogo_engine.errors import CogoError, brief, suggestion
from cogo_runtime.attacks.losses import cross_entropy, feature_distance, negative_logit
from cogo_runtime.attacks.method import Rule, View
from cogo_runtime.attacks.patches import PatchOut
from cogo_runtime.attacks.regularisation import ChannelScaling, TokenRegularisation
from cogo_runtime.attacks.shuffle import ShuffleAndRotate
from cogo_runtime.attacks.spectrum import CommonalityEnhancement
from cogo_runtime.attacks.suppression import (
    AttentionDamping,
    DistillationSuppression,
    MlpDamping,
    RedundancySuppression,
)
from cogo_runtime.attacks.views import GradientBlur, Halving, Lookahead, ResizeAndPad
from cogo_runtime.surrogate.model import Loss


def tgr_rules(attention: float = 0.25, qkv: float = 0.75, mlp: float = 0.5) -> Sequence[Rule]:
    return (
        TokenRegularisation(attention, "attention"),
        TokenRegularisation(qkv, "qkv"),
        TokenRegularisation(mlp, "mlp"),
    )


VIEWS: dict[str, Sequence[View]] = {
    "none": (),
    "bsr": (ShuffleAndRotate(),),
    "ce": (CommonalityEnhancement(),),
    "dim": (ResizeAndPad(),),
    "hfa": (CommonalityEnhancement(gamma=0),),
    "patchout": (PatchOut(),),
    "sini": (Lookahead(), Halving()),
    "ssa": (CommonalityEnhancement(gamma=0, mask_ramp=1),),
    "tim": (GradientBlur(),),
}
RULES: dict[str, Sequence[Rule]] = {
    "none": (),
    "damping": (AttentionDamping(0.5), MlpDamping(0.5)),
    "gns": (ChannelScaling(),),
    "is": (RedundancySuppression(), DistillationSuppression()),
    "pna": (AttentionDamping(0),),
    "tgr": tgr_rules(),
}
LOSSES: dict[str, Loss] = {
    "cross-entropy": cross_entropy,
    "logit": negative_logit,
    "features": feature_distance,
}


def known_names(kind: str, built_in: Mapping[str, object]) -> list[str]:
    plugins = (point.name.lower() for point in entry_points(group=f"cogo_runtime.{kind}"))
    return list(dict.fromkeys([*built_in, *sorted(plugins)]))


def find[T](kind: str, name: str, built_in: Mapping[str, T], adopt: Callable[[Any], T]) -> T:
    """A plugin is imported only when it is named, and cannot take the name of one of ours."""
    if name in built_in:
        return built_in[name]
    points = [p for p in entry_points(group=f"cogo_runtime.{kind}") if p.name.lower() == name]
    if not points:
        known = known_names(kind, built_in)
        raise CogoError(
            f"Unknown {kind} '{name}'.{suggestion(name, known)} Choose from {', '.join(known)}."
        )
    if len(sources := sorted({point.value for point in points})) > 1:
        raise CogoError(f"The {kind} '{name}' is both {' and '.join(sources)}. Uninstall one.")
    try:
        return adopt(points[0].load())
    except Exception as error:
        raise CogoError(
            f"The {kind} '{name}' ({sources[0]}) cannot be loaded: {brief(error)}. "
            "Mend or reinstall the package that provides it."
        ) from error


def _parts_of(base: type) -> Callable[[Any], Sequence[Any]]:
    def adopt(loaded: Any) -> Sequence[Any]:
        listed = loaded if isinstance(loaded, list | tuple) else [loaded]
        parts = [part() if isinstance(part, type) else part for part in listed]
        if not all(isinstance(part, base) for part in parts):
            raise TypeError(f"it is not a cogo_runtime.{base.__name__}")
        return parts

    return adopt


def _as_loss(loaded: Any) -> Loss:
    loss = loaded() if isinstance(loaded, type) else loaded
    if not callable(loss):
        raise TypeError("it is not a function of logits and labels")
    return loss


def find_views(names: str) -> list[View]:
    return [v for name in names.split("+") for v in find("view", name, VIEWS, _parts_of(View))]


def find_rules(names: str) -> list[Rule]:
    return [r for name in names.split("+") for r in find("rule", name, RULES, _parts_of(Rule))]


def find_loss(name: str) -> Loss:
    return find("loss", name, LOSSES, _as_loss)
