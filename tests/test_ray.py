"""Runs on Ray: always one that we start ourselves, on loopback."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import cogo_runtime as cogo
from cogo_runtime.run import ray_cluster
from support import stored_files, write_folder

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture
def evaluate(surrogate_folder, target_folder, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    data = write_folder(tmp_path / "data", count=90)
    shutil.copytree(target_folder, tmp_path / "target")
    monkeypatch.chdir(tmp_path)
    options = {"backend": "torch", "device": "cpu", "precision": "fp32", "progress": False}
    return lambda attack, out, **more: cogo.evaluate(
        data, surrogate_folder, attack, "./target", out, **options, **more
    )


@dataclass(frozen=True)
class Fatal(cogo.View):
    """Changes nothing, but kills the first process that finds the file."""

    bait: str

    def __call__(self, images, draws, state):
        with suppress(FileNotFoundError):
            Path(self.bait).unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return images


def listening():
    processes = psutil.Process().children(recursive=True)
    sockets = (each for p in processes if p.status() != "zombie" for each in p.net_connections())
    return {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"}


def test_two_nodes_that_lose_a_worker_give_the_local_runs_bytes(evaluate, tmp_path, caplog):
    from ray.cluster_utils import Cluster

    attack = cogo.build_attack("dim:steps=2").extended("fatal", [Fatal(str(tmp_path / "bait"))])
    local = evaluate(attack, "local")
    (tmp_path / "bait").touch()
    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20}
    with ray_cluster.on_loopback():
        cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            assert listening() <= {"127.0.0.1", "::1"}
            with pytest.raises(cogo.CogoError, match="has 2 CPUs"):
                evaluate(attack, "shared", ray_address=cluster.address, workers=3)
            shared = evaluate(attack, "shared", ray_address=cluster.address)
        finally:
            cluster.shutdown()
    assert not (tmp_path / "bait").exists()
    assert shared.cells == local.cells
    assert stored_files(tmp_path / "shared") == stored_files(tmp_path / "local")


def test_our_own_ray_is_private_and_passes_on_a_workers_error(evaluate):
    def broken(logits, labels):
        return logits.sum()

    with ray_cluster.connected(None, cpus=1, gpus=0):
        assert listening() == {"127.0.0.1"}
        children = psutil.Process().children(recursive=True)
        assert not any("dashboard.py" in " ".join(each.cmdline()) for each in children)
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
        with pytest.raises(cogo.CogoError, match="The loss returned shape"):
            evaluate(cogo.build_attack("mim").extended("broken", loss=broken), "run", workers=1)


def test_without_ray_workers_are_refused_before_any_work(data, surrogate_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(cogo.CogoError, match="pip install ray"):
        cogo.evaluate(data, surrogate_folder, "mim", surrogate_folder, workers=2)
