"""Class folders, arrays, Parquet files and torch data sets, and images that cannot be read."""

import json
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from timm.data import ImageNetInfo
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cogo_runtime
from cogo_engine.errors import CogoError
from cogo_runtime.data import images as image_files
from cogo_runtime.run.experiment_file import read_experiment
from opened_data import OnlyClasses, open_data, write_images
from support import SHARED_DATA, make_images, tiny_vit, write_folder

SIZE = (32, 32)
PIXELS = make_images(6).numpy()
LABELS = [0, 1, 2, 3, 4, 5]
WORDS = ImageNetInfo().label_descriptions()
PETS = OnlyClasses(3, ["dog", "cat", "bird"])


def pixels_of(images):
    """In parts, as a run reads them."""
    starts = range(0, len(images.names), 2)
    return np.concatenate([images.load(slice(n, n + 2), SIZE) for n in starts])


def class_folders(root, *folders):
    return write_images(root, [f"{folder}/a.png" for folder in folders])


@pytest.mark.parametrize("model", [OnlyClasses(), OnlyClasses(names=WORDS)])
def test_class_folders_get_the_models_indices(model, tmp_path):
    folders = {
        "Tiger_Shark": 3,
        "missile": 657,  # also a second name of class 744
        "n02012849": 134,
        "n02085620-Chihuahua": 151,
        "tabby cat": 281,
        "val/n01751748/images": 65,
    }
    images = open_data(class_folders(tmp_path, *folders), models=[model])
    assert images.labels == list(folders.values())
    assert images.label_origin == str(tmp_path)


def test_class_folders_follow_a_models_own_names(tmp_path):
    root = class_folders(tmp_path / "data", "bird", "dog")
    assert open_data(root, models=[PETS]).labels == [2, 0]
    assert open_data(root, models=[OnlyClasses(3)]).labels is None
    (tmp_path / "names.txt").write_text("cat\nbird\ndog\n")
    listed = open_data(root, models=[OnlyClasses(3)], class_names=tmp_path / "names.txt")
    assert listed.labels == [1, 2]
    with pytest.raises(CogoError, match="lists 3 classes, but model has 1000"):
        open_data(root, class_names=tmp_path / "names.txt")
    with pytest.raises(CogoError, match="cannot share labels"):
        open_data(root, models=[PETS, OnlyClasses(3, ["bird", "cat", "dog"])])


def test_a_background_class_moves_every_synset(tmp_path):
    model = OnlyClasses(1001, ["background", *WORDS])
    assert open_data(class_folders(tmp_path, "n01751748"), models=[model]).labels == [66]


@pytest.mark.parametrize(
    ("folders", "options", "message"),
    [
        (["crane"], {}, r"n02012849 \(class 134\) or n03126707 \(class 517\)"),
        (["maillot"], {}, r"class 638.*class 639.*synset"),
        (["tabby", "holiday"], {}, "'holiday' is not one.*--no-labels"),
        (["tabby", "."], {}, "some images are not in one"),
        (["valley/tabby"], {}, "both 'valley' and 'tabby'"),
        (["7", "10"], {}, "--label-base 0 or --label-base 1"),
        (["tabby"], {"label_base": 1}, "Remove --label-base"),
    ],
)
def test_unclear_folders_are_refused(folders, options, message, tmp_path):
    with pytest.raises(CogoError, match=message):
        open_data(class_folders(tmp_path, *folders), **options)
    assert open_data(tmp_path, no_labels=True).labels is None


def test_numbered_folders_are_read_as_numbers_not_by_their_order(tmp_path):
    assert open_data(class_folders(tmp_path, "7", "10"), label_base=1).labels == [9, 6]
    assert open_data(ImageFolder(tmp_path), label_base=0).labels == [10, 7]


@pytest.mark.parametrize("folders", [("monday", "tuesday"), ("2025", "2026")])
def test_other_folders_are_unlabelled(folders, tmp_path):
    images = open_data(class_folders(tmp_path, *folders))
    assert (images.labels, images.label_origin) == (None, None)


@pytest.mark.real
def test_a_subset_of_imagenet_keeps_its_indices():
    root = SHARED_DATA / "jpeg-by-synset"
    assert open_data(root, limit=3).labels == [7, 32, 57]
    assert open_data(ImageFolder(root), limit=3).labels == [7, 32, 57]


@pytest.mark.parametrize(
    ("save", "arrays"),
    [
        (np.savez, {"images": PIXELS, "labels": LABELS, "ids": LABELS[::-1]}),
        (np.savez, {"arr_0": (PIXELS / 255).astype(np.float16), "arr_1": np.c_[LABELS] * 1.0}),
        (np.savez_compressed, {"x_test": PIXELS.transpose(0, 2, 3, 1), "y_test": np.eye(6)}),
    ],
)
def test_arrays_in_any_layout_are_the_same_images(save, arrays, tmp_path):
    save(tmp_path / "a.npz", **arrays)
    images = open_data(tmp_path / "a.npz", skip=1)
    np.testing.assert_array_equal(pixels_of(images), PIXELS[1:])
    assert images.labels == LABELS[1:]

    np.save(tmp_path / "fewer.npy", PIXELS[:4])
    fewer = open_data(tmp_path / "fewer.npy")
    assert (fewer.names[1:], fewer.hashes[1:], fewer.labels) == (
        images.names[:3],
        images.hashes[:3],
        None,
    )


def test_an_array_takes_its_labels_in_order(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS[:, 0])
    np.save(tmp_path / "y.npy", LABELS)
    np.savetxt(tmp_path / "y.txt", LABELS)
    (tmp_path / "y.json").write_text(json.dumps(LABELS))
    for file in ("y.npy", "y.txt", "y.json"):
        images = open_data(tmp_path / "x.npy", tmp_path / file, skip=2, limit=3)
        assert images.labels == [2, 3, 4]
    np.testing.assert_array_equal(pixels_of(images), PIXELS[2:5, [0, 0, 0]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS / 127.5 - 1}, "before normalisation"),
        ({"x": PIXELS * 1.0}, "convert them to uint8"),
        ({"x": PIXELS.astype(np.int64)}, "pixels are int64"),
        ({"x": PIXELS[0].transpose(1, 2, 0).copy()}, r"shape \[32, 3\]"),
        ({"x": np.asfortranarray(PIXELS)}, "Fortran"),
        ({"x": PIXELS.astype(object)}, "pickled"),
        ({"x": PIXELS, "y": np.array(LABELS, object)}, "pickled"),
        ({"x": PIXELS, "y": LABELS[1:]}, "5 labels for 6 images"),
        ({"x": PIXELS, "y": np.full((6, 2), 0.5)}, "not one class"),
        ({"x_train": PIXELS, "x_test": PIXELS}, "several of its arrays"),
    ],
)
def test_unclear_arrays_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(CogoError, match=rf"a\.npz.*{message}"):
        open_data(tmp_path / "a.npz")


@pytest.mark.parametrize("file", ["a.npy", "a.npz", "a.parquet"])
def test_a_data_file_that_is_cut_short_is_named(file, data, tmp_path):
    np.save(tmp_path / "a.npy", PIXELS)
    np.savez(tmp_path / "a.npz", PIXELS)
    write_parquet(tmp_path / "a.parquet", data, LABELS)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-100])
    with pytest.raises(CogoError, match=f"{file}: cannot be read"):
        open_data(tmp_path / file)


def test_a_compressed_array_is_streamed_in_one_pass(tmp_path, monkeypatch):
    array = np.zeros((600, 3, 64, 64), np.uint8)
    np.savez_compressed(tmp_path / "a.npz", array)
    images, opened, open_member = open_data(tmp_path / "a.npz"), [], zipfile.ZipFile.open
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *x: opened.append(x) or open_member(*x))
    tracemalloc.start()
    for start in range(0, 600, 20):
        images.load(slice(start, start + 20), (64, 64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(opened) == 1
    assert peak < array.nbytes / 4


def write_parquet(path, folder, labels, names=None, rows=slice(None), file_name="{.name}"):
    files = sorted(folder.glob("*.png"))[rows]
    cells = [{"bytes": file.read_bytes(), "path": file_name.format(file)} for file in files]
    features = {"label": {"names": names, "_type": "ClassLabel"}} if names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    table = pa.table({"image": cells, "label": labels[rows]}, metadata=metadata)
    pq.write_table(table, path, row_group_size=20)
    return path


def test_parquet_files_give_what_their_folder_gives(tmp_path):
    labels = list(range(70))
    root = write_folder(tmp_path / "data", labels=labels)
    write_parquet(tmp_path / "hub" / "test-0.parquet", root, labels, rows=slice(45))
    write_parquet(tmp_path / "hub" / "test-1.parquet", root, labels, rows=slice(45, None))
    for skip in (0, 38, 45):
        ours, theirs = (open_data(each, skip=skip) for each in (tmp_path / "hub", root))
        assert (ours.names, ours.hashes, ours.labels) == (
            theirs.names,
            theirs.hashes,
            labels[skip:],
        )
        np.testing.assert_array_equal(pixels_of(ours), pixels_of(theirs))

    write_parquet(tmp_path / "hub" / "train-0.parquet", root, labels)
    with pytest.raises(CogoError, match="splits test and train"):
        open_data(tmp_path / "hub")
    assert open_data(tmp_path / "hub" / "test-*.parquet").labels == labels


def test_a_parquet_files_classes_are_matched_by_name(data, tmp_path):
    def labels(numbers, names, **options):
        return open_data(
            write_parquet(tmp_path / "a.parquet", data, numbers * 3, names), **options
        ).labels

    assert labels([0, 1], ["tabby", "n01751748"]) == [281, 65] * 3
    assert labels([134, 517], WORDS) == [134, 517] * 3  # both are called 'crane'
    assert labels([0, 1], ["bird", "cat", "dog"], models=[PETS]) == [2, 1] * 3
    assert labels([0, 1], ["bird", "cat", "dog"], models=[OnlyClasses(3)]) == [0, 1] * 3
    assert labels([-1, -1], WORDS) is None
    with pytest.raises(CogoError, match=r"'Hund', which is not a class.*--label-base 0"):
        labels([0, 1], ["Hund", "Katze", "Vogel"], models=[PETS])
    assert labels([0, 1], ["Hund", "Katze", "Vogel"], models=[PETS], label_base=0) == [0, 1] * 3
    with pytest.raises(CogoError, match="does not name its classes"):
        labels([0, 1], ["bird", "dog"], models=[OnlyClasses(3)])


def test_parquet_rows_with_one_file_name_stay_apart(data, tmp_path):
    path = write_parquet(tmp_path / "a.parquet", data, LABELS, file_name="../same.png")
    assert open_data(path).names[:3] == ["same.png", "a/0000001", "a/0000002"]


PICTURES = [Image.fromarray(each.transpose(1, 2, 0)) for each in PIXELS]
TENSORS = torch.from_numpy(PIXELS)


@pytest.mark.parametrize(
    "dataset",
    [
        TensorDataset(TENSORS, torch.tensor(LABELS)),
        TensorDataset(TENSORS / 255, torch.tensor(LABELS)),
        [{"image": picture, "label": label} for label, picture in enumerate(PICTURES)],
    ],
)
def test_a_dataset_gives_pictures_or_tensors(dataset):
    images = open_data(dataset, skip=1)
    np.testing.assert_array_equal(pixels_of(images), PIXELS[1:])
    assert images.labels == LABELS[1:]


def test_an_image_folders_own_numbers_are_not_taken_for_the_models(tmp_path):
    first = ImageFolder(class_folders(tmp_path / "first", "n01751748", "tabby"))
    second = class_folders(tmp_path / "second", "tiger_shark")
    images = open_data(ConcatDataset([Subset(first, [1]), ImageFolder(second)]))
    assert (images.names, images.labels) == (["tabby/a.png", "tiger_shark/a.png"], [281, 3])
    assert open_data(ImageFolder(second, target_transform=torch.tensor)).labels == [3]
    assert open_data(ImageFolder(second, target_transform=[9].__getitem__)).labels == [9]


class Wrapper(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def test_a_wrapper_must_say_whose_numbers_it_gives(tmp_path):
    wrapper = Wrapper(ImageFolder(class_folders(tmp_path, "tabby", "tiger_shark")))
    with pytest.raises(CogoError, match=r"class_to_idx.*label_base=0"):
        open_data(wrapper)
    assert open_data(wrapper, label_base=0).labels == [0, 1]
    assert open_data(wrapper, models=[OnlyClasses(2, ["tabby", "tiger shark"])]).labels == [0, 1]
    wrapper.class_to_idx = wrapper.inner.class_to_idx
    assert open_data(wrapper).labels == [281, 3]


def test_an_experiment_files_data_options(tmp_path):
    file = tmp_path / "experiment.toml"
    file.write_text("class-names = 'names.txt'")
    assert read_experiment(file) == {"class_names": tmp_path / "names.txt"}
    file.write_text("data = ''")
    with pytest.raises(CogoError, match="`data` is empty"):
        read_experiment(file)


def test_unfit_datasets_are_refused(tmp_path):
    write_folder(tmp_path / "tabby", 2)
    normalise = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    torch.manual_seed(0)
    for dataset, message in (
        (ImageFolder(tmp_path, normalise), "before normalisation"),
        (ImageFolder(tmp_path, transforms.RandomHorizontalFlip()), "Remove random augmentation"),
        (DataLoader(ImageFolder(tmp_path)), r"DataLoader's \.dataset"),
        (["a.png"], "it is a str"),
    ):
        with pytest.raises(CogoError, match=message):
            open_data(dataset, skip_unreadable=True)


def test_an_image_that_changes_after_it_was_hashed_is_refused(data):
    images = open_data(data)
    PICTURES[0].save(data / "003.png")
    with pytest.raises(CogoError, match=r"003\.png: it has changed"):
        pixels_of(images)


def damage_the_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:100] + bytes(100) + content[200:])


def test_all_cut_and_foreign_files_are_named_on_opening(tmp_path):
    for name in ("cut.png", "cut.jpg", "padded.jpg", "whole.png"):
        PICTURES[0].save(tmp_path / name)
        content = (tmp_path / name).read_bytes()
        changed = {"cut": content[:-200], "padded": content + bytes(9), "whole": content}
        (tmp_path / name).write_bytes(changed[name[:-4]])
    (tmp_path / "empty.png").touch()
    with pytest.raises(CogoError, match=r"(?s)3 images.*cut\.jpg.*cut\.png.*empty\.png.*--skip-un"):
        open_data(tmp_path)


def test_loading_one_damaged_file_names_the_later_ones(data):
    for name in ("001.png", "005.png"):
        damage_the_middle(data / name)
    images = open_data(data)
    with pytest.raises(CogoError, match=r"(?s)2 images.*001\.png.*005\.png"):
        images.load(slice(2), SIZE)


def evaluate(data, out, **options):
    def target(images):
        return images.float().flatten(1)[:, :10]

    return cogo_runtime.evaluate(data, tiny_vit(), "noise", target, out, progress=False, **options)


def test_skipped_images_are_in_the_report_and_only_they_are_decoded_again(
    data, tmp_path, monkeypatch
):
    damage_the_middle(data / "001.png")
    with pytest.raises(CogoError, match=r"001\.png"):
        evaluate(data, tmp_path / "run")
    report = evaluate(data, tmp_path / "run", skip_unreadable=True)
    assert (report.cells[0].images, report.run.data.unreadable) == (5, ["001.png"])
    assert "1 of 6 images could not be read, and no rate counts them: 001.png." in report.notes
    assert open_data(data, skip_unreadable=True).labels == [0, 2, 3, 4, 5]

    decoded, as_shown = [], image_files.as_shown
    monkeypatch.setattr(image_files, "as_shown", lambda x: decoded.append(x) or as_shown(x))
    resumed = evaluate(data, tmp_path / "run", skip_unreadable=True, preflight=False)
    assert resumed.notes == report.notes
    assert len(decoded) == 1


def test_every_form_gives_the_folders_table(data, tmp_path):
    np.savez(tmp_path / "a.npz", PIXELS, LABELS)
    expected = evaluate(data, None).cells
    assert expected[0].reference == "labels"
    parquet = write_parquet(tmp_path / "a.parquet", data, LABELS)
    for form in (tmp_path / "a.npz", parquet, TensorDataset(TENSORS, torch.tensor(LABELS))):
        assert evaluate(form, None).cells == expected


def test_a_run_without_labels_says_how_to_resume_it(data, tmp_path):
    assert evaluate(data, tmp_path / "run", no_labels=True).run.data.label_file is None
    with pytest.raises(CogoError, match="Add --no-labels"):
        evaluate(data, tmp_path / "run")
