"""Checks that a good result does not come from a wrongly fed model or a weak attack."""

import numpy as np
import torch
import torch.nn.functional as F

from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.presets import build_attack
from cogo_runtime.audit.evidence import Attempt, Evidence
from cogo_runtime.audit.result import Control
from cogo_runtime.data.batches import map_by_size
from cogo_runtime.data.sampling import chance_of_at_most
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.preflight import SAMPLE_IMAGES, in_batches
from cogo_runtime.run.store import RunStore
from cogo_runtime.surrogate.exported import AnySurrogate, ExportedSurrogate

CLEAN = "clean accuracy"
_LEVEL = 0.05
_TRANSFER_LEAD = 0.1
"""Of the images that the target has right. A surrogate unlike it still wins a few over noise."""
_FEATURE_LEAD = 2
"""How many times further than noise an attack must move an image's features."""


def measure_own_success(
    store: RunStore, manifest: Manifest, images: AdversarialSet, attack: Attack, model: AnySurrogate
) -> tuple[int, int]:
    """On the first shard's images: how many it worked on, of how many it could have."""
    clean, attacked = (
        read(manifest, images, 0)[:SAMPLE_IMAGES]
        for read in (store.read_clean, store.read_adversarial)
    )
    batch = model.fitting_batch_size()
    if not attack.on_features:
        labels = store.read_index(manifest)[1]
        assert labels is not None
        before, after = (
            in_batches(model.predict, pixels, batch, model.name).numpy() == labels[: len(pixels)]
            for pixels in (clean, attacked)
        )
        return int((before & ~after).sum()), int(before.sum())

    assert not isinstance(model, ExportedSurrogate)
    features, noise = model.features, build_attack("noise")

    def add_noise(_places: list[int], pixels: np.ndarray) -> np.ndarray:
        arguments = torch.from_numpy(pixels), None, images.levels, manifest.seed, batch
        return attack_images(noise, model, *arguments).numpy()

    start, moved, by_noise = (
        in_batches(lambda x: features(x.to(model.device) / 255), pixels, batch, model.name)
        for pixels in (clean, attacked, map_by_size(add_noise, clean))
    )
    far, near = (1 - F.cosine_similarity(start, each) for each in (moved, by_noise))
    return int((far > _FEATURE_LEAD * near).sum()), len(clean)


def clean_control(evidence: Evidence) -> Control:
    """A model that always gives one answer is perfectly robust on that class."""
    right, images = int(evidence.clean_correct.sum()), len(evidence.rows)
    attempt = evidence.attempts[0]
    classes = evidence.manifest.surrogates[attempt.images.surrogate].classes
    finding = f"It has {right} of {images} clean images right"
    if chance_of_at_most(images - right, images, 1 - 1 / classes) >= _LEVEL:
        remedy = "which could be chance. Check its preprocessing with 'cogo inspect'."
        return Control(name=CLEAN, held=False, finding=f"{finding}, {remedy}")
    if len(set(attempt.clean)) == 1 < len(set(evidence.labels)):
        remedy = "but gives them all one class. Check its preprocessing with 'cogo inspect'."
        return Control(name=CLEAN, held=False, finding=f"{finding}, {remedy}")
    return Control(name=CLEAN, held=True, finding=f"{finding}.")


def own_surrogate_controls(evidence: Evidence) -> list[Control]:
    controls = []
    for attempt in evidence.attempts:
        if attempt.role == "transfer":
            images, held = attempt.images, _works_at_home(attempt)
            worked, tried = images.own_success or (0, 0)
            advice = "." if held else ". It must on half: give it more steps, or check --eps."
            finding = f"It works on {images.surrogate} for {worked} of {tried} images{advice}"
            name = f"{images.attack} on its own surrogate"
            controls.append(Control(name=name, held=held, finding=finding))
    return controls


def noise_control(evidence: Evidence) -> Control:
    """Some attack must beat noise on the target, by a sign test that allows for the choice."""
    (noise,) = (evidence.fooled(a) for a in evidence.attempts if a.role == "noise")
    attacks = {a.images.key: a for a in evidence.attempts if a.role != "noise"}.values()

    def standing(attempt: Attempt) -> tuple[bool, int]:
        fooled = evidence.fooled(attempt)
        wins, losses = int((fooled & ~noise).sum()), int((noise & ~fooled).sum())
        least = _TRANSFER_LEAD * evidence.clean_correct.sum() if attempt.role == "transfer" else 0
        is_clear = wins > 0 and chance_of_at_most(losses, wins + losses, 0.5) < _LEVEL / len(
            attacks
        )
        return bool(is_clear and wins - losses >= least), wins - losses

    best = max(attacks, key=standing)
    held = standing(best)[0]
    finding = (
        f"{best.images.attack} fools it on {evidence.fooled(best).sum()} images, and random noise "
        f"of the same size on {noise.sum()}."
    )
    if not held:
        finding += (
            " That is too small a lead, so the attacks may just be weak. Add --float-model, "
            "--attack square, a surrogate from 'cogo adapt', or more images."
        )
    return Control(name="better than noise", held=held, finding=finding)


def room_control(baseline: Evidence, max_drop: float) -> Control:
    share = float(baseline.robust.mean())
    finding = f"The baseline withstands {share:.1%} of the images"
    if share <= max_drop:
        finding += ", so no build could drop by more than is allowed. Lower --eps or --max-drop"
    return Control(name="room to drop", held=share > max_drop, finding=f"{finding}.")


def _works_at_home(attempt: Attempt) -> bool:
    worked, tried = attempt.images.own_success or (0, 0)
    return worked >= tried / 2 > 0
