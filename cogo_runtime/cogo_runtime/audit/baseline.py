"""The earlier run that a gate compares with, and whose images it reuses."""

import json
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.audit.controls import clean_control
from cogo_runtime.audit.evidence import Evidence, read_evidence
from cogo_runtime.audit.result import FORMAT_VERSION, RECORD_FILE, RETIRED_FILE, GateResult, Role
from cogo_runtime.audit.suite import role_of_set
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import RunStore

_BORROWED = ".borrowed"


def read_baseline(root: Path) -> Evidence:
    store = RunStore(root)
    manifest = store.read_manifest()
    if manifest.data.label_file is None or manifest.data.goals is not None:
        raise CogoError(f"{root} is not an untargeted run with labels. Make it with 'cogo gate'.")
    target, sets = (
        _gated(root, manifest) if (root / RECORD_FILE).is_file() else _only(root, manifest)
    )
    baseline = read_evidence(store, manifest, target, sets)
    if not (control := clean_control(baseline)).held:
        raise CogoError(
            f"{root} cannot be a baseline, as any build would look no worse: {control.finding}"
        )
    return baseline


def _gated(root: Path, manifest: Manifest) -> tuple[str, list[tuple[Role, AdversarialSet]]]:
    path, by_key = root / RECORD_FILE, {images.key: images for images in manifest.sets}
    try:
        values = json.loads(path.read_bytes())
        if values["format_version"] == FORMAT_VERSION:
            result = GateResult.model_validate(values)
            return result.target, [(each.role, by_key[each.key]) for each in result.attacks]
    except (ValueError, KeyError, TypeError) as error:
        raise CogoError(f"{path} is damaged. Repeat the gate that made it.") from error
    raise CogoError(f"{path} is of a later format. Upgrade cogo-runtime.")


def _only(root: Path, manifest: Manifest) -> tuple[str, list[tuple[Role, AdversarialSet]]]:
    """A run from `cogo run` serves if there is no doubt which target is meant."""
    if (root / RETIRED_FILE).exists():
        raise CogoError(
            f"The last gate in {root} did not finish. Repeat it, or to compare with the one before "
            f"it, rename {RETIRED_FILE} to {RECORD_FILE}."
        )
    if (root / _BORROWED).exists():
        raise CogoError(f"The gate in {root} did not finish. Repeat it, or name its baseline.")
    if len(manifest.targets) != 1:
        raise CogoError(
            f"{root} has no finished gate, and {len(manifest.targets)} targets. Run 'cogo gate' on "
            "the baseline's model with that folder as --out, which reuses its images."
        )
    return next(iter(manifest.targets)), [(role_of_set(each), each) for each in manifest.sets]


def borrow_images(baseline: Path, out: Path) -> None:
    """Starts a new run as a copy of the baseline, which is never changed."""
    store = RunStore(out)
    store.check_usable()
    if store.has_manifest():
        return
    out.mkdir(parents=True, exist_ok=True)
    (out / _BORROWED).touch()
    # Copied aside first, so that a kill leaves no half-written file in the run.
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
        for name in ("index", "images", "predictions"):
            if (baseline / name).is_dir():
                shutil.copytree(baseline / name, Path(scratch, name))
        store.write_manifest(RunStore(baseline).read_manifest())
        for folder in Path(scratch).iterdir():
            folder.rename(out / folder.name)


def check_same_attacks(
    baseline: Evidence, planned: Iterable[tuple[Role, str]], levels: int, root: Path
) -> None:
    """Fewer or weaker attacks than the baseline's would hide a drop."""
    theirs = {(a.role, a.images.attack, a.images.levels) for a in baseline.attempts}
    ours = {(role, attack, levels) for role, attack in planned}
    if theirs != ours:
        only_theirs, only_ours = (
            ", ".join(f"{attack} ({role}, eps {n}/255)" for role, attack, n in sorted(extra))
            or "nothing"
            for extra in (theirs - ours, ours - theirs)
        )
        raise CogoError(
            f"{root} was attacked otherwise: only it has {only_theirs}, and only this gate has "
            f"{only_ours}. Give both the same options."
        )


def check_same_images(baseline: Evidence, hashes: set[str], root: Path) -> None:
    if {row.sha256 for row in baseline.rows} != hashes:
        raise CogoError(
            f"{root} is of other images ({len(baseline.rows)} against {len(hashes)}). Repeat its "
            "gate on these, and then this one."
        )


def check_comparable(baseline: Evidence, evidence: Evidence, root: Path) -> None:
    if baseline.rows != evidence.rows:
        raise CogoError(f"{root} has other labels or names for these images. Repeat its gate.")
    if _makers(baseline) != _makers(evidence):
        raise CogoError(
            f"{root} has another surrogate, resolution or seed. Give both the same options."
        )


def _makers(evidence: Evidence) -> set[object]:
    """White-box and query attacks, and a surrogate's view, rightly follow each build."""
    makers: set[object] = {evidence.manifest.seed}
    for attempt in evidence.attempts:
        record = evidence.manifest.surrogates[attempt.images.surrogate]
        model = record.weights_hash, frozenset(record.mean), record.std
        makers.add((record.size, attempt.role == "transfer" and model))
    return makers
