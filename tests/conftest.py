import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module

import pytest
import torch
from hypothesis import settings

import tensorrt_double
from cogo_engine import tensorrt_library, tensorrt_session
from cogo_runtime.cli.main import main
from cogo_runtime.run import first_use, shards
from support import CLASSES, SHARED_DATA, save_checkpoint, tiny_vit, write_folder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("real") and not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is absent")


@pytest.fixture(scope="session", autouse=True)
def private_export_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COGO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def surrogate_folder(tmp_path_factory):
    return save_checkpoint(tiny_vit(), tmp_path_factory.mktemp("models") / "surrogate")


@pytest.fixture(scope="session")
def target_folder(tmp_path_factory):
    """Another size and normalisation than the surrogate's."""
    statistics = {"mean": (0.4, 0.5, 0.3), "std": (0.2, 0.3, 0.25)}
    model = tiny_vit(seed=1, img_size=48, depth=1, pretrained_cfg_overlay=statistics)
    return save_checkpoint(model, tmp_path_factory.mktemp("models") / "target")


@pytest.fixture
def data(tmp_path):
    return write_folder(tmp_path / "data", labels=[index % CLASSES for index in range(6)])


@pytest.fixture
def attacked(monkeypatch):
    """The number of images in each call of the attack loop."""
    calls, attack_images = [], shards.attack_images

    def counting(attack, surrogate, images, *rest, **options):
        calls.append(len(images))
        return attack_images(attack, surrogate, images, *rest, **options)

    monkeypatch.setattr(shards, "attack_images", counting)
    return calls


@pytest.fixture
def install_double(monkeypatch, tmp_path):
    """Puts the TensorRT double in place for a device, with an empty cache of engines."""

    def install(device):
        library = tensorrt_double.make_library(torch.device(device))
        monkeypatch.setitem(sys.modules, "tensorrt", library)
        for module in (tensorrt_session, first_use):
            monkeypatch.setattr(module, "cache_directory", lambda: tmp_path / "cache")
        if device == "cpu":
            monkeypatch.setattr(tensorrt_library, "require", lambda _: tensorrt_library.load())
            monkeypatch.setattr(torch.cpu.Stream, "cuda_stream", 0, raising=False)
        return library

    return install


@pytest.fixture
def rtx(monkeypatch):
    """The real TensorRT-RTX, which builds engines without a GPU. CI must have it."""
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    return (import_module if os.environ.get("CI") else pytest.importorskip)("tensorrt_rtx")


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cogo(capsys, monkeypatch):
    """Runs the command in this process, which saves importing PyTorch each time."""
    monkeypatch.setattr(logging.getLogger("cogo"), "handlers", [])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cogo", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def python():
    """Runs a fresh interpreter that finds the packages as this one does."""

    def run(*arguments, **environment):
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
        return Result(done.returncode, done.stdout, done.stderr)

    return run
