"""Whether an exported surrogate holds the loss and the rules that an attack needs."""

import json
from dataclasses import asdict
from typing import Any

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.identity import attack_hash, is_ours
from cogo_runtime.attacks.method import Attack
from cogo_runtime.surrogate.exported import ExportedSurrogate


def describe_part(part: Any) -> dict[str, Any]:
    """A rule or a loss, as JSON values."""
    name = getattr(part, "__name__", type(part).__name__)
    if not is_ours(part):
        return {"name": name, "code": attack_hash(part)}
    settings = {} if hasattr(part, "__name__") else asdict(part)
    return json.loads(json.dumps({"name": name} | settings))


def check_exportable(attack: Attack) -> None:
    if attack.on_features:
        raise CogoError(
            f"{attack.name} reads the model's features, which an exported surrogate does not "
            "give. Run it on the model itself, or export one from 'cogo adapt'."
        )
    if attack.needs_attribution:
        raise CogoError(
            f"{attack.name} also reads a block's activations, which an exported surrogate does "
            "not give. Run it on the model itself."
        )


def check_graph_fits(attack: Attack, surrogate: ExportedSurrogate) -> None:
    """More rules than the attack has would be as wrong as fewer."""
    if not attack.steps:
        return
    check_exportable(attack)
    loss = attack.untargeted_loss
    needed = [describe_part(part) for part in (loss, *attack.rules)]
    graph = surrogate.metadata
    held = [graph.loss, *graph.rules]
    if len(needed) != len(held) or not all(map(_is_same, held, needed)):
        has = f"holds the rules and loss of {graph.attack}" if graph.attack else "holds no rules"
        raise CogoError(
            f"{surrogate.name} {has}, and {attack.name} needs "
            f"{'others' if graph.attack else 'its own'}. Make a graph for it: "
            f"cogo export surrogate {graph.model} --attack {attack.name} --out FILE.onnx"
        )
    # For a goal we negate the graph's gradient, which commutes with each of our own rules.
    if loss is not attack.loss and not all(map(is_ours, attack.rules)):
        raise CogoError(
            f"{surrogate.name} holds rules of your own, traced for an untargeted attack. Run the "
            "targeted one on the model itself."
        )


def _is_same(held: dict[str, Any], needed: dict[str, Any]) -> bool:
    """A setting that the graph did not store was added by a later release, and does not count."""
    return held.items() <= needed.items() and ("code" in held) == ("code" in needed)
