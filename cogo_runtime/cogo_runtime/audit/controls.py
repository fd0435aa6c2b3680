"""Checks that a good result does not come from a wrongly fed model or a weak attack."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

from cogo_engine.target import Target
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.presets import build_attack
from cogo_runtime.attacks.square import search_leads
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
_GUIDED, _CARRIED = 0.9, 0.8
_TRANSFER_LEAD = 0.1
"""Of the images that the target has right. A surrogate unlike it still wins a few over noise."""
_FEATURE_LEAD = 2
"""How many times further than noise an attack must move an image's features."""


def measure_own_success(
    store: RunStore, manifest: Manifest, images: AdversarialSet, attack: Attack, model: AnySurrogate
) -> tuple[int, int]:
    """On the first shard's images: how many it worked on, of how many it could have."""
    (clean, attacked), labels = _sample(store, manifest, images)
    batch = model.fitting_batch_size()
    if not attack.on_features:
        before, after = (
            in_batches(model.predict, pixels, batch, model.name).numpy() == labels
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


def measure_progress(
    store: RunStore, manifest: Manifest, images: AdversarialSet, target: Target, batch: int
) -> tuple[int, int]:
    """Like `measure_own_success`, for a query attack: it works if it lowers the class's lead."""
    pixels, labels = _sample(store, manifest, images)
    before, after = (in_batches(target, each, batch, target.name).numpy() for each in pixels)
    right = before.argmax(1) == labels
    fell = (search_leads(after, labels) < search_leads(before, labels)) | (
        after.argmax(1) != labels
    )
    return int((right & fell).sum()), int(right.sum())


def _sample(
    store: RunStore, manifest: Manifest, images: AdversarialSet
) -> tuple[list[np.ndarray], np.ndarray]:
    """The first images, clean and attacked, and their labels."""
    count, labels = _sample_size(manifest), store.read_index(manifest)[1]
    assert labels is not None
    reads = store.read_clean, store.read_adversarial
    return [read(manifest, images, 0)[:count] for read in reads], np.array(labels[:count])


def _sample_size(manifest: Manifest) -> int:
    return min(SAMPLE_IMAGES, manifest.data.shards()[0].stop)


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


def attack_controls(evidence: Evidence) -> Iterator[Control]:
    can_query = any(attempt.role == "query" for attempt in evidence.attempts)
    for attempt in evidence.attempts:
        if attempt.role == "transfer":
            yield _transfer_control(attempt.images)
        elif attempt.role == "query":
            yield _query_control(attempt.images)
        elif attempt.role == "white-box":
            yield _white_box_control(evidence, attempt, can_query)


def _transfer_control(images: AdversarialSet) -> Control:
    worked, tried = images.own_success or (0, 0)
    held = worked >= tried / 2 > 0
    advice = "." if held else ". It must on half: give it more steps, or check --eps."
    finding = f"It works on {images.surrogate} for {worked} of {tried} images{advice}"
    return Control(name=f"{images.attack} on its own surrogate", held=held, finding=finding)


def _query_control(images: AdversarialSet) -> Control:
    """Scores that do not move leave the search blind, as a zero gradient would."""
    worked, tried = images.own_success or (0, 0)
    held = worked >= _GUIDED * tried > 0
    finding = f"It lowers the true class's lead on {worked} of {tried} images."
    if not held:
        finding += (
            " It must on nine in ten: give it more queries, or if the scores are saturated "
            "probabilities, gate the model without its softmax."
        )
    return Control(name=f"{images.attack} is guided by the scores", held=held, finding=finding)


def _white_box_control(evidence: Evidence, attempt: Attempt, can_query: bool) -> Control:
    """Otherwise it is only a transfer attack, which then needs a query attack beside it."""
    worked, tried = attempt.images.own_success or (0, 0)
    sampled = np.array(evidence.places) < _sample_size(evidence.manifest)
    fooled, right = (
        int(each[sampled].sum()) for each in (evidence.fooled(attempt), evidence.clean_correct)
    )
    carries = tried > 0 and fooled * tried >= _CARRIED * worked * right
    finding = f"It fools the float model on {worked} of {tried} images, and the target on {fooled}."
    if not carries:
        finding += " Check that the target came from that model" + (
            "." if can_query else "; if a defence is the cause, add --attack square."
        )
    name = "the white-box attack carries over"
    return Control(name=name, held=carries or can_query, finding=finding)


def selection_control(evidence: Evidence) -> Control:
    """For images that --skip or --limit chose, by name."""
    runs = 1 + int(np.count_nonzero(np.diff(evidence.labels)))
    held = runs > len(set(evidence.labels)) or runs > len(evidence.labels) / 2
    finding = "The classes are mixed among the images that --skip and --limit chose."
    if not held:
        finding = (
            "The images come class by class, so --skip and --limit leave classes out. Remove "
            "them, and give a folder with some images of each class."
        )
    return Control(name="a fair selection", held=held, finding=finding)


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
