"""Finds an attack by its name."""

from typing import Any

from pydantic import PrivateAttr

from cogo_engine.errors import CogoError
from cogo_runtime.attacks import baselines
from cogo_runtime.attacks.cogo import Cogo, CogoLiteral
from cogo_runtime.attacks.cogo_plus import CogoPlus
from cogo_runtime.attacks.identity import attack_hash
from cogo_runtime.attacks.method import Attack, Rule, View
from cogo_runtime.attacks.parts import find
from cogo_runtime.attacks.preset import GradientPreset, Preset
from cogo_runtime.attacks.square import Square
from cogo_runtime.settings import split_settings

__all__ = ["ATTACKS", "PRESETS", "Preset", "build_attack", "find_preset", "parse_attack"]

_BUILT_IN: tuple[type[Preset], ...] = (
    *(CogoPlus, Cogo, CogoLiteral),
    *(baselines.Att, baselines.GnsHfa, baselines.Tgr, baselines.Pna),
    *(baselines.Ssa, baselines.Bsr, baselines.Mef, baselines.Ops),
    *(baselines.Sini, baselines.Dim, baselines.Tim),
    *(baselines.Mim, baselines.Pgd, baselines.RandomNoise),
)
PRESETS = {preset.method: preset for preset in _BUILT_IN}
"""Those of the one loop."""
ATTACKS = PRESETS | {Square.method: Square}


class _Assembled(Preset):
    """An attack that a user put together in Python."""

    method = "python"
    _attack: Attack = PrivateAttr()

    @property
    def name(self) -> str:
        return self._attack.name

    def parameters(self) -> dict[str, Any]:
        return _loop_settings(self._attack) | {"code": attack_hash(self._attack)}

    def build(self) -> Attack:
        return self._attack


def _loop_settings(attack: Attack) -> dict[str, Any]:
    return {key: getattr(attack, key) for key in ("steps", "samples", "step_scale", "momentum")}


def _assembled(attack: Attack) -> Preset:
    if attack.steps:
        # The view stands for the attack's own, so that only the ranges are checked.
        baselines.Dim.parse(_loop_settings(attack), f"Attack '{attack.name}'")
    for parts, base in ((attack.views, View), (attack.rules, Rule)):
        if not isinstance(parts, list | tuple) or not all(isinstance(p, base) for p in parts):
            raise CogoError(
                f"Attack '{attack.name}': its {base.__name__.lower()}s should be a tuple of "
                f"instances of cogo_runtime.{base.__name__}."
            )
    preset = _Assembled()
    preset._attack = attack
    return preset


def find_preset(method: str) -> type[Preset]:
    def adopt(loaded: Any) -> type[Preset]:
        if not (isinstance(loaded, type) and issubclass(loaded, GradientPreset)):
            raise TypeError("it is not a subclass of cogo_runtime.GradientPreset")
        if vars(loaded).get("method") != method:
            raise TypeError(f'it lacks the line method = "{method}"')
        return loaded

    return find("attack", method, ATTACKS, adopt)


def parse_attack(text: str | Preset | Attack) -> Preset:
    """Reads `name[:key=value,...]`."""
    if isinstance(text, Preset):
        return text
    if isinstance(text, Attack):
        return _assembled(text)
    method, values = split_settings(str(text), "Attack", "cogo:gamma=0.5,samples=5")
    return find_preset(method).parse(values, f"Attack '{text}'")


def build_attack(text: str) -> Attack:
    """The attack that `name[:key=value,...]` stands for, to extend with parts of your own."""
    return parse_attack(text).build()
