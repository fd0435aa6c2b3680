"""Kills, full disks, damage, more images, job arrays and too little memory."""

import errno
import gc
import multiprocessing
import os
import shutil
import time
import weakref
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import torch
from filelock import FileLock

import cogo_runtime as cogo
from cogo_runtime.run import execute, loaded, remembered, shards, space
from cogo_runtime.run.store import RunStore
from interrupted import run_until_write
from support import CLASSES, ROOT, save_checkpoint, stored_files, tiny_vit, write_folder

ATTACKS = ["dim:steps=1", "noise"]


@pytest.fixture(scope="module")
def options(tmp_path_factory, surrogate_folder, target_folder):
    return {
        "data": write_folder(tmp_path_factory.mktemp("recovery") / "data", count=45),
        "surrogates": surrogate_folder,
        "attacks": ATTACKS,
        "targets": target_folder,
        **{"backend": "torch", "device": "cpu", "precision": "fp32", "progress": False},
    }


@pytest.fixture(scope="module")
def whole(options, tmp_path_factory):
    """An undisturbed run."""
    return cogo.evaluate(**options, out=tmp_path_factory.mktemp("whole"))


@pytest.fixture
def evaluate(options, tmp_path):
    return lambda **changes: cogo.evaluate(**options | {"out": tmp_path / "run"} | changes)


def assert_same(report, whole):
    assert report.cells == whole.cells
    assert stored_files(report.store.root) == stored_files(whole.store.root)
    assert report.run == whole.run
    assert not list(report.store.root.rglob("*.partial"))


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_kill_in_the_middle_of_each_kind_of_write_loses_nothing(
    options, evaluate, whole, tmp_path
):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["interrupted"])
    for write in (1, 2, 2, 3, 4, 5, 6, 6, 6, 6):
        arguments = write, options | {"out": tmp_path / "run"}
        process = context.Process(target=run_until_write, args=arguments)
        process.start()
        process.join()
        assert process.exitcode == -9
    assert not cogo.load_report(tmp_path / "run").complete
    assert_same(evaluate(), whole)


@pytest.mark.parametrize("room", [0, 2, 4, 9, 15])
def test_a_full_disk_loses_nothing(room, evaluate, whole, monkeypatch):
    writes = iter(range(room))

    def fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space left"):
            evaluate()
    assert_same(evaluate(), whole)


def test_a_run_that_cannot_fit_is_refused_and_its_estimate_is_an_upper_bound(
    evaluate, whole, attacked, monkeypatch
):
    used = sum(map(len, stored_files(whole.store.root).values()))
    monkeypatch.setattr(space.shutil, "disk_usage", lambda _: SimpleNamespace(free=used))
    with pytest.raises(cogo.CogoError, match=r"the run needs .* are free"):
        evaluate()
    assert not attacked
    monkeypatch.setattr(space.shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * used))
    assert evaluate().complete


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3 if "images" in path.parts else 40] ^= 1
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:50])


def swap_in_another_shard(path):
    shutil.copy(path.with_name("000002.parquet"), path)


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, swap_in_another_shard, os.remove])
@pytest.mark.parametrize("kind", ["clean", "adversarial", "predictions"])
def test_a_damaged_shard_is_found_and_only_it_is_done_again(
    kind, damage, evaluate, whole, attacked, tmp_path
):
    run = shutil.copytree(whole.store.root, tmp_path / "run")
    evaluate()
    images, (target,) = whole.run.sets[0], whole.run.targets.values()
    folder = {
        "clean": f"images/{whole.run.clean_key_of(images)}",
        "adversarial": f"images/{images.key}",
        "predictions": f"predictions/{target.scores_key}/{images.key}",
    }[kind]
    damage(run / folder / "000001.parquet")
    assert_same(evaluate(), whole)
    assert attacked == ([20] if kind == "adversarial" else [])


def test_damage_that_leaves_no_trace_in_the_files_times_is_found_on_use(
    evaluate, whole, surrogate_folder, tmp_path
):
    run = shutil.copytree(whole.store.root, tmp_path / "run")
    flip_a_bit(run / "images" / whole.run.sets[0].key / "000001.parquet")
    (stamp,) = run.glob(".checked-*")
    os.utime(stamp, (2**31, 2**31))
    with pytest.raises(cogo.CogoError, match=r"000001\.parquet is missing or damaged"):
        cogo.score(run, surrogate_folder, backend="torch")
    report = evaluate(targets=[*whole.run.targets, surrogate_folder])
    assert report.complete
    assert stored_files(whole.store.root).items() <= stored_files(run).items()


@pytest.mark.parametrize("fault", ["another shard's", "another type"])
def test_predictions_with_sound_checksums_can_still_be_damaged(fault, evaluate, whole, tmp_path):
    run = shutil.copytree(whole.store.root, tmp_path / "run")
    path = next(run.glob("predictions/*/*/000001.parquet"))
    table = pq.read_table(path)
    pq.write_table(table.set_column(1, "prediction", table["prediction"].cast("bool")), path)
    if fault == "another shard's":
        shutil.copy(path.with_name("000000.parquet"), path)
    assert_same(evaluate(), whole)


def test_damage_that_only_the_report_meets_is_mended_by_the_next_run(
    evaluate, whole, monkeypatch, tmp_path
):
    def damage_and_mark(store, share):
        cut_short(next(store.root.glob("predictions/*/*/000001.parquet")))
        time.sleep(0.02)  # past the file system's clock tick
        mark_sound(store, share)

    mark_sound = execute.mark_sound
    with monkeypatch.context() as patch:
        patch.setattr(execute, "mark_sound", damage_and_mark)
        with pytest.raises(cogo.CogoError, match="Repeat the 'cogo run'"):
            evaluate()
    assert_same(evaluate(), whole)


def pixels_by_name(report):
    names, parts = report.store.read_index(report.run)[0], report.run.data.shards()
    return {
        (images.attack, name): image.tobytes()
        for images in report.run.sets
        for shard, part in enumerate(parts)
        for name, image in zip(
            names[part], report.store.read_adversarial(report.run, images, shard), strict=True
        )
    }


def test_more_images_cost_only_their_own_work_wherever_they_sort(evaluate, whole, attacked):
    evaluate(skip=10, limit=7)
    evaluate(skip=10, limit=30)
    grown = evaluate()
    assert attacked == [7, 7, 20, 3, 20, 3, 15, 15]
    assert grown.cells == whole.cells
    assert pixels_by_name(grown) == pixels_by_name(whole)
    assert evaluate().run == grown.run
    assert len(attacked) == 8


def test_added_images_keep_their_own_labels_and_goals(evaluate, tmp_path):
    data = write_folder(tmp_path / "labelled", labels=[n % CLASSES for n in range(9)])
    fresh = evaluate(data=data, targeted=True, out=None)
    evaluate(data=data, targeted=True, skip=5)
    with pytest.raises(cogo.CogoError, match="other goals"):
        evaluate(data=data, target_class=3)
    assert evaluate(data=data, targeted=True).cells == fresh.cells


def test_attacks_that_added_images_leave_behind_are_reported_as_unfinished(evaluate):
    evaluate(limit=5)
    report = evaluate(limit=8, attacks="noise")
    assert [(cell.attack, cell.images) for cell in report.cells] == [("noise", 8)]
    assert "unfinished: 1 of 2 cells" in str(report)


def test_an_image_that_no_work_depends_on_yet_can_be_mended(options, evaluate, tmp_path):
    data = shutil.copytree(options["data"], tmp_path / "data")
    sound = (data / "030.png").read_bytes()
    (data / "030.png").write_bytes(sound[:60] + bytes(500) + sound[560:])
    with pytest.raises(cogo.CogoError, match=r"030\.png: cannot be read"):
        evaluate(data=data)
    (data / "030.png").unlink()
    assert {cell.images for cell in evaluate(data=data).cells} == {44}


def test_a_stored_format_2_run_opens_whole(tmp_path):
    """The fixture had 4 images and gained 2. Never make it again."""
    store = RunStore(shutil.copytree(ROOT / "tests" / "stored" / "format-2", tmp_path / "run"))
    report = cogo.load_report(store.root)
    assert report.run.data.shards() == [slice(0, 4), slice(4, 6)]
    assert [(cell.attack, cell.images) for cell in report.cells] == [("noise", 6)]
    assert len(pixels_by_name(report)) == 6


def test_the_jobs_of_an_array_make_the_whole_run_between_them(evaluate, whole, attacked):
    first = evaluate(shard="1/2")
    assert (first.complete, attacked) == (False, [20, 20])
    assert_same(evaluate(shard="0/2"), whole)
    assert attacked == [20, 20, 20, 5, 20, 5]


def test_only_the_other_jobs_of_its_array_may_work_beside_a_job(evaluate, tmp_path):
    with FileLock(tmp_path / "run" / ".job-0-of-2.lock"):
        for share in (None, "0/2", "0/3"):
            with pytest.raises(cogo.CogoError, match="another process"):
                evaluate(shard=share)
        evaluate(shard="1/2")
    with pytest.raises(cogo.CogoError, match="from 0 to N - 1"):
        evaluate(shard="2/2")


def test_a_job_that_waits_for_a_whole_run_does_not_disturb_it(evaluate, monkeypatch, tmp_path):
    waiting, attack_images = FileLock(tmp_path / "run" / ".job-0-of-2.lock"), shards.attack_images
    monkeypatch.setattr(
        shards, "attack_images", lambda *a, **k: waiting.acquire() and attack_images(*a, **k)
    )
    assert evaluate(limit=3).complete
    waiting.release(force=True)


def test_running_out_of_memory_lowers_the_batch_and_goes_on(evaluate, whole, monkeypatch):
    attack_images = shards.attack_images

    def cramped(*arguments, **options):
        if arguments[6] > 5:
            raise torch.OutOfMemoryError
        return attack_images(*arguments, **options)

    def small_target(images):
        torch.empty(2**60 if len(images) > 3 else 1, dtype=torch.uint8)
        return torch.eye(CLASSES)[: len(images)]

    monkeypatch.setattr(shards, "attack_images", cramped)
    report = evaluate(targets=small_target, batch_size=16)
    assert [record.batch_size for record in report.run.surrogates.values()] == [4]
    assert report.run.targets["small_target"].batch_size == 2
    assert pixels_by_name(report) == pixels_by_name(whole)
    monkeypatch.setattr(shards, "attack_images", lambda *_, **__: bytearray(2**60))
    with pytest.raises(cogo.CogoError, match="out of memory on a single image"):
        evaluate(out=None)


def test_one_surrogate_and_one_target_are_in_memory_at_a_time(evaluate, monkeypatch, tmp_path):
    folders = [save_checkpoint(tiny_vit(seed=n, depth=1), tmp_path / str(n)) for n in range(3)]
    opened = {"open_surrogate": [], "open_targets": []}

    def counting(name, function):
        def open_model(*arguments, **options):
            gc.collect()
            assert not any(earlier() for earlier in opened[name])
            result = function(*arguments, **options)
            opened[name].append(weakref.ref(result[0] if isinstance(result, list) else result))
            return result

        return open_model

    for name, module in zip(opened, (remembered, loaded), strict=True):
        monkeypatch.setattr(module, name, counting(name, getattr(module, name)))
    assert len(evaluate(surrogates=folders[:2], targets=folders, limit=25).cells) == 12
    assert [len(each) for each in opened.values()] == [4, 5]


def test_weights_that_change_while_a_run_goes_on_are_not_used(evaluate, monkeypatch, tmp_path):
    folders = [save_checkpoint(tiny_vit(seed=n, depth=1), tmp_path / str(n)) for n in range(2)]
    attack_images = shards.attack_images

    def retrain_meanwhile(*arguments, **options):
        save_checkpoint(tiny_vit(seed=9, depth=1), folders[0])
        return attack_images(*arguments, **options)

    monkeypatch.setattr(shards, "attack_images", retrain_meanwhile)
    with pytest.raises(cogo.CogoError, match="other weights or settings than when the run was"):
        evaluate(targets=folders, limit=3)
