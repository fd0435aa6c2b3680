"""What a gate found. It is stored as gate.json; docs/gate.md describes the fields."""

from typing import Literal

from pydantic import BaseModel

from cogo_runtime.audit.bounds import Bounds, Verdict

FORMAT_VERSION = 1
RECORD_FILE, RETIRED_FILE = "gate.json", "gate.previous.json"

Role = Literal["noise", "transfer", "white-box", "query"]
ClassMode = Literal["shared", "map", "features"]


class Criterion(BaseModel):
    kind: Literal["floor", "drop"]
    threshold: float
    bounds: Bounds
    verdict: Verdict
    more_images: int | None = None
    """That would settle an inconclusive one. None if its estimate is too near the threshold."""


class Control(BaseModel):
    name: str
    held: bool
    finding: str


class AttackResult(BaseModel):
    role: Role
    attack: str
    surrogate: str
    key: str
    """Of its images in the run."""
    classes: ClassMode | None
    """How a transfer attack's surrogate met the target's classes."""
    fooled: int
    """Of the images that the target had right."""
    own_success: tuple[int, int] | None


class ClassResult(BaseModel):
    label: int
    name: str
    images: int
    clean_correct: int
    robust: int
    baseline_robust: int | None


class Failure(BaseModel):
    """An image that the baseline withstood, or with none, that the target had right when clean."""

    image: str
    label: str
    answer: str
    attack: str | None
    """None if it is wrong even when clean."""


class GateResult(BaseModel):
    format_version: int = FORMAT_VERSION
    verdict: Verdict
    target: str
    eps_levels: int
    confidence: float
    images: int
    clean_correct: int
    robust: int
    """Images that are right when clean and under every attack: an upper bound on the true count."""
    baseline: str | None
    """Its target."""
    baseline_robust: int | None
    criteria: list[Criterion]
    controls: list[Control]
    attacks: list[AttackResult]
    classes: list[ClassResult]
    newly_failing: list[Failure]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "fail": 1, "inconclusive": 3}[self.verdict]

    def __bool__(self) -> bool:
        """So that `assert cogo.gate(...)` cannot let a failure through."""
        return self.passed

    def __str__(self) -> str:
        from cogo_runtime.audit.summary import as_table  # it imports this module

        return as_table(self)
