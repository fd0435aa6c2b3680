"""A surrogate whose gradient function is an exported graph."""

from collections.abc import Mapping, Sequence

import torch
from pydantic import TypeAdapter
from torch import Tensor

from cogo_engine.backends import Backend
from cogo_engine.devices import CPU
from cogo_engine.errors import CogoError
from cogo_engine.onnx_session import OnnxSession
from cogo_engine.parity import check_gradients, probe_images
from cogo_engine.session import Profile, Session
from cogo_runtime.models.graph_file import GraphFile, read_graph_file
from cogo_runtime.models.metadata import SurrogateMetadata
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.surrogate.member import resized
from cogo_runtime.surrogate.model import Gradients, Surrogate, batch_size_for
from cogo_runtime.surrogate.precision import FASTEST
from cogo_runtime.surrogate.sites import Site

LARGEST_BATCH = 40
"""Of an engine that we build unasked: two images of COGO's 20 samples."""
_CHECKED_BATCH = 3


class ExportedSurrogate:
    """Its loss and rules are those that it was exported with."""

    dtype = torch.float32
    headless = is_grey = False

    def __init__(
        self, name: str, session: Session, metadata: SurrogateMetadata, fingerprint: str
    ) -> None:
        self.name, self.metadata, self.fingerprint = name, metadata, fingerprint
        self.backend, self.device, self._session = session.backend, session.device, session
        self.preprocessing, self.classes = metadata.preprocessing, metadata.classes
        self.weights_hash, self.member_hashes = metadata.weights_hash, metadata.member_hashes
        self.size = self.preprocessing.size
        self.member_sizes = [self.size]
        self.sites = TypeAdapter(list[Site]).validate_python(metadata.sites)

    def gradient(self, images: Tensor, labels: Tensor, draws: Sequence[Tensor]) -> Gradients:
        """`draws` are for the rules that take any. Other sizes pass through a resize."""
        with torch.enable_grad():
            source = images.detach().requires_grad_()
            inputs = resized(source, self.size)
        names = (each.input for each in self.metadata.draws)
        feeds = {"images": inputs, "labels": labels, **dict(zip(names, draws, strict=True))}
        logits, gradient = self._session.run(feeds, ["logits", "image_grad"])
        if inputs is not source:
            (gradient,) = torch.autograd.grad(inputs, source, gradient)
        return Gradients(logits, gradient)

    def predict(self, pixels: Tensor) -> Tensor:
        return self.scores(pixels).argmax(1)

    def scores(self, pixels: Tensor) -> Tensor:
        """The logits of uint8 images."""
        draws = [torch.zeros(len(pixels), *each.shape[1:]) for each in self.metadata.draws]
        labels = torch.zeros(len(pixels), dtype=torch.int64)
        return self.gradient(pixels.to(self.device) / 255, labels, draws).logits

    def class_names(self) -> list[str] | None:
        return self.metadata.class_names

    def fitting_batch_size(self) -> int:
        """How many inputs one pass should take."""
        largest = self._session.batch_range[1]
        return largest or batch_size_for(self.metadata.activation_bytes, self.device)


AnySurrogate = Surrogate | ExportedSurrogate


def open_exported(
    spec: ModelSpec, backend: Backend, device_name: str, precision: str, batch_size: int | None
) -> ExportedSurrogate:
    file = read_graph_file(spec)
    metadata = file.metadata
    if not isinstance(metadata, SurrogateMetadata):
        raise CogoError(
            f"{spec.name} gives no gradients, so it can only be a target. Choose a timm ViT as the "
            "surrogate, such as vit_small_patch16_224, or a file from 'cogo export surrogate'."
        )
    spec.refuse(
        ModelSpec.model_fields.keys() - {"model", "name", "backend"}, "an exported surrogate"
    )
    if precision not in ("auto", FASTEST, "fp32"):
        raise CogoError(
            f"{spec.name} is an fp32 graph, so it cannot run in {precision}. Remove --precision."
        )

    def adopt(session: Session) -> ExportedSurrogate:
        check_compiled(session, file, metadata)
        return ExportedSurrogate(spec.name, session, metadata, file.content_hash)

    # `--backend torch` concerns the targets that PyTorch can run.
    backend = spec.backend_with("auto" if backend == "torch" else backend)
    return file.open(
        spec.name, backend, device_name, lambda _: Profile(batch_size or LARGEST_BATCH), adopt
    )


def check_compiled(session: Session, file: GraphFile, metadata: SurrogateMetadata) -> None:
    """What TensorRT made of the graph, against ONNX Runtime on the CPU."""
    if session.backend == "onnxruntime" or file.source is None:
        return
    feeds, reference = probe_feeds(metadata), OnnxSession(file.source, CPU)
    try:
        check_gradients(session.run_all(feeds), reference.run_all, feeds)
    except CogoError as error:
        raise CogoError(
            f"{file.content.path} failed its check against ONNX Runtime: {error}. "
            "Use its ONNX file with --backend onnxruntime."
        ) from error


def probe_feeds(metadata: SurrogateMetadata) -> Mapping[str, Tensor]:
    """A batch of another size than the traced one."""
    generator = torch.Generator().manual_seed(0)
    return {
        "images": probe_images(_CHECKED_BATCH, metadata.preprocessing.size) / 255,
        "labels": torch.randint(metadata.classes, (_CHECKED_BATCH,), generator=generator),
    } | {
        each.input: torch.rand(_CHECKED_BATCH, *each.shape[1:], generator=generator)
        for each in metadata.draws
    }
