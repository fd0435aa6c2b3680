"""The files that a gate leaves in its run's folder."""

from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from cogo_engine.errors import CogoError
from cogo_engine.files import atomic_write
from cogo_runtime.audit import summary
from cogo_runtime.audit.evidence import Evidence
from cogo_runtime.audit.judgement import newly_failing
from cogo_runtime.audit.result import RECORD_FILE, RETIRED_FILE, GateResult
from cogo_runtime.report.gallery import png_text
from cogo_runtime.report.page import page_environment
from cogo_runtime.report.privacy import path_hider
from cogo_runtime.report.wording import printable
from cogo_runtime.run.store import RunStore

_NAMES = ("junit.xml", "summary.md", "report.html", RECORD_FILE)
_PICTURES, _SIDE = 12, 224
_LISTED = 1000


def retire_verdict(out: Path) -> None:
    """First of all, so that a gate that breaks off leaves no earlier verdict to be read."""
    if RunStore(out).has_manifest() and (out / RECORD_FILE).exists():
        for name in _NAMES[:-1]:
            (out / name).unlink(missing_ok=True)
        (out / RECORD_FILE).replace(out / RETIRED_FILE)


def refuse_to_overwrite(out: Path) -> None:
    for name in _NAMES:
        if (out / name).exists():
            raise CogoError(f"{out / name} is not from a gate, which would replace it. Move it.")


def write_files(
    store: RunStore, result: GateResult, evidence: Evidence, baseline: Evidence | None
) -> None:
    hide = path_hider(evidence.manifest)
    shown = _with_short_paths(result, hide, path_hider(baseline.manifest) if baseline else hide)
    page = (
        page_environment(evidence.manifest)
        .get_template("gate.html")
        .render(
            result=shown,
            summary=summary,
            listed=_LISTED,
            pictures=list(
                zip(shown.newly_failing, _pictures(store, evidence, baseline), strict=False)
            ),
        )
    )
    texts = _junit(shown), summary.as_markdown(shown), page, result.model_dump_json(indent=2)
    # The record first: only a folder that has one gets the others removed.
    for name, text in reversed(list(zip(_NAMES, texts, strict=True))):
        with atomic_write(store.root / name) as file:
            file.write(text.encode())


def _with_short_paths(
    result: GateResult, hide: Callable[[str], str], hide_baseline: Callable[[str], str]
) -> GateResult:
    """These files are made to be posted."""
    shown = result.model_copy(deep=True)
    shown.target, shown.baseline = (
        hide(result.target),
        result.baseline and hide_baseline(result.baseline),
    )
    for attack in shown.attacks:
        attack.surrogate = hide(attack.surrogate)
    for control in shown.controls:
        control.finding = hide(control.finding)
    return shown


def _junit(result: GateResult) -> str:
    """An inconclusive check is an error, since CI would count a skipped one as a success."""
    checks = list(summary.checks(result))
    tags = {"fail": "failure", "inconclusive": "error"}
    counts = {f"{tag}s": sum(v == verdict for _, v, _ in checks) for verdict, tag in tags.items()}
    totals = {key: str(count) for key, count in ({"tests": len(checks)} | counts).items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=printable(result.target))
    for name, verdict, finding in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname="cogo.gate", name=printable(name)
        )
        if verdict in tags:
            ElementTree.SubElement(case, tags[verdict], type=verdict, message=printable(finding))
        ElementTree.SubElement(case, "system-out").text = printable(finding)
    ElementTree.SubElement(suite, "system-out").text = printable(" ".join(summary.remarks(result)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _pictures(store: RunStore, evidence: Evidence, baseline: Evidence | None) -> list[list[str]]:
    """The clean image, and the attacked one if it took an attack."""
    manifest, pictures = evidence.manifest, []
    starts = [part.start for part in manifest.data.shards()]
    for row, attempt, is_attack in newly_failing(evidence, baseline)[:_PICTURES]:
        shard = bisect_right(starts, place := evidence.places[row]) - 1
        reads = (store.read_clean, store.read_adversarial)[: 1 + is_attack]
        stored = (read(manifest, attempt.images, shard)[place - starts[shard]] for read in reads)
        pictures.append([png_text(_thumbnail(pixels)) for pixels in stored])
    return pictures


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels.transpose(1, 2, 0))
    image.thumbnail((_SIDE, _SIDE))
    return np.asarray(image).transpose(2, 0, 1)
