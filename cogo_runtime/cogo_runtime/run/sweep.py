"""Expands attacks over the values of their parameters."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from cogo_engine.errors import CogoError, suggestion
from cogo_runtime.attacks.presets import Preset

MAX_ATTACKS = 256


def sweep_attacks(presets: Sequence[Preset], sweep: Mapping[str, Sequence[object]]) -> list[Preset]:
    """Each attack at every combination of the swept parameters that it has."""
    known = {key for preset in presets for key in type(preset).model_fields if preset.takes(key)}
    for key in sweep:
        if key not in known:
            raise CogoError(
                f"--sweep {key}: none of this run's attacks has that parameter."
                f"{suggestion(key, known)} See 'cogo list attacks'."
            )
    axes = [{k: v for k, v in sweep.items() if p.takes(k)} for p in presets]
    count = sum(math.prod(map(len, each.values())) for each in axes)
    if count > MAX_ATTACKS:
        raise CogoError(
            f"The run would have {count:,} attacks, and the limit is {MAX_ATTACKS}. Sweep fewer "
            "values at a time; later commands can add to the same --out."
        )
    return [each for preset, own in zip(presets, axes, strict=True) for each in _vary(preset, own)]


def _vary(preset: Preset, axes: Mapping[str, Sequence[object]]) -> list[Preset]:
    if not axes:
        return [preset]
    fixed = {key: getattr(preset, key) for key in preset.model_fields_set}
    if both := sorted(fixed.keys() & axes):
        raise CogoError(
            f"The attack {preset.name} sets {both[0]}, and --sweep varies it. Remove one."
        )
    source = f"--sweep on {preset.name}"
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [preset.parse(fixed | point, source) for point in points]
