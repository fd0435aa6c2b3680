"""Image folders and label files."""

import numpy as np
import pytest
from PIL import Image

from cogo_engine.errors import CogoError
from cogo_runtime.data import images, table
from cogo_runtime.data.folder import open_folder
from cogo_runtime.data.images import load_image
from cogo_runtime.data.labels import read_goals, read_labels
from support import SHARED_DATA, make_images, write_folder

NAMES = ["a.png", "sub/é b.png"]


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\na.png,3\nsub/é b.png,65\n",
        "\ufefffilename;label\r\na.png;3\r\nsub/é b.png;65,0\r\n",
        "filename,label\na.png,3.000e+00\nsub/é b.png,6.500e+01\n",
        "Label\tFile Name\n3\ta.png\n65\tsub\\é b.png",
        "Validation labels, v2\n\nFILENAME,LABEL\n\na.png,3\n,\nsub/e\u0301 b.png,65.0\n",
        'sep=;\n"filename";"label"\n"./a.png";"3"\n"sub/é b.png";"65"\n',
        ",filename,label,synset\n0,a.JPEG,3,n1\n1,sub/é b,65,n2\n2,absent.png,1,n3\n",
        "filename, label\n A.PNG , 3\nfilename, label\nsub/é b.png, 65\nsub/é b.png, 65\n",
    ],
)
def test_label_files_as_people_save_them(text, tmp_path):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.csv", NAMES) == [3, 65]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,3\n", "no header"),
        (b"", "no header"),
        (b"ImageId,TrueLabel\na,3\n", "no header"),
        (b"filename,label\nb.png,3\n", "no row for the image 'a.png'"),
        (b"filename,label\na.png,cat\n", "line 2"),
        (b"filename,label\n\na.png,-1\n", "line 3"),
        (b"filename,label\na.png,1.5\n", "line 2"),
        (b"filename,label\na.png,1.000\n", "line 2"),
        (b"filename,label\na.png,3.2E+02\n", "line 2"),
        (b"filename,label\na.png,3.25e+01\n", "line 2"),
        (b"filename,label\na.png,1,234\n", "line 2"),
        (b"filename,label\na.png\n", "line 2"),
        (b"filename,label\na.png,1\na.png,2\n", "lines 2 and 3"),
        (b"filename,label\na.jpg,1\na.bmp,2\n", "lines 2 and 3"),
        (b"filename,label,label\na.png,1,2\n", "two columns"),
        ("filename,label\na.png,1\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_unclear_label_files_are_refused(content, message, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(CogoError, match=rf"labels\.csv.*{message}"):
        read_labels(tmp_path / "labels.csv", ["a.png"])


def test_a_row_for_one_image_does_not_label_its_namesake(tmp_path):
    (tmp_path / "labels.csv").write_text("filename,label\na.png,1\n")
    with pytest.raises(CogoError, match=r"no row for the image 'a\.jpg'"):
        read_labels(tmp_path / "labels.csv", ["a.jpg"], others=["a.png"])


def test_input_past_a_limit_is_refused(data, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(CogoError, match="over 1,000 pixels"):
        open_folder(data)
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(CogoError, match="Keep only the rows"):
        open_folder(data)


def test_images_are_taken_by_name_and_stray_files_ignored(tmp_path):
    root = write_folder(tmp_path / "data", labels=[5, 6, 7, 8])
    (root / "labels.csv").rename(root / "Labels.CSV")
    (root / "000.png").rename(root / "000.PNG")
    for stray in (".DS_Store", "._001.png", "notes.txt"):
        (root / stray).write_text("not an image")
    (root / "loop").symlink_to(root)
    assert open_folder(root).names == ["000.PNG", "001.png", "002.png", "003.png"]
    part = open_folder(root, skip=1, limit=2)
    assert (part.names, part.labels) == (["001.png", "002.png"], [6, 7])


def saved(image, path, **options):
    image.save(path, **options)
    return path


PIXELS = make_images(1)[0].numpy()
PICTURE = Image.fromarray(PIXELS.transpose(1, 2, 0))


def test_an_image_of_the_attacks_size_is_untouched(tmp_path):
    np.testing.assert_array_equal(load_image(saved(PICTURE, tmp_path / "a.png"), (32, 32)), PIXELS)


def test_other_images_are_cropped_to_their_centre_and_resized(tmp_path):
    wide = Image.new("RGB", (64, 32), "red")
    wide.paste(PICTURE, (16, 0))
    np.testing.assert_array_equal(load_image(saved(wide, tmp_path / "a.png"), (32, 32)), PIXELS)
    expected = np.asarray(PICTURE.resize((20, 20), Image.Resampling.BICUBIC)).transpose(2, 0, 1)
    np.testing.assert_array_equal(
        load_image(saved(PICTURE, tmp_path / "b.png"), (20, 20)), expected
    )


def test_images_load_as_a_viewer_shows_them(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = saved(PICTURE.transpose(Image.Transpose.ROTATE_90), tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(load_image(sideways, (32, 32)), PIXELS)

    for name in ("b.png", "b.tif", "b.pgm"):
        deep = saved(Image.fromarray(PIXELS[0].astype(np.uint16) * 257), tmp_path / name)
        np.testing.assert_array_equal(load_image(deep, (32, 32)), PIXELS[[0, 0, 0]])

    clear = saved(Image.new("RGBA", (32, 32), (9, 9, 9, 0)), tmp_path / "c.png")
    assert (load_image(clear, (32, 32)) == 255).all()


@pytest.mark.real
def test_odd_images_from_other_tools():
    folder = open_folder(SHARED_DATA / "odd-images")
    loaded = dict(zip(folder.names, folder.load(slice(None), (64, 64)).astype(int), strict=True))
    assert len(loaded) == len(list(folder.root.iterdir()))
    assert np.abs(loaded["Landscape_6.jpg"] - loaded["Landscape_1.jpg"]).mean() < 5
    assert loaded["basn0g16.png"].mean() < 200


@pytest.mark.real
def test_label_files_from_other_tools():
    root, files = SHARED_DATA / "imagenet-320", SHARED_DATA / "label-files"
    assert open_folder(root, files / "ilsvrc_1000.csv").labels == open_folder(root).labels

    targeted = files / "transferattack_targeted_labels.csv"
    names, labels, goals = np.loadtxt(targeted, str, delimiter=",", skiprows=1, unpack=True)
    assert read_labels(targeted, names) == list(map(int, labels))
    assert read_goals(targeted, names) == list(map(int, goals))
