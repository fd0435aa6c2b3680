"""Image folders and label files."""

import numpy as np
import pytest
from PIL import Image

from cogo_engine.errors import CogoError
from cogo_runtime.data import images, table
from cogo_runtime.data.images import load_picture
from opened_data import OnlyClasses, open_data, write_images
from support import SHARED_DATA, make_images, write_folder

NAMES = ["a.png", "sub/é b.png"]


def labelled(root, content, names=NAMES, file="labels.csv", **options):
    write_images(root, names)
    (root / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_data(root, root / file, **options)


def load_image(path, size):
    return load_picture(str(path), size)[1]


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\na.png,3\nsub/é b.png,65\n",
        "\ufefffilename;label\r\na.png;3\r\nsub/é b.png;65,0\r\n",
        "filename,label\na.png,3E+00\nsub/é b.png,6.500e+01\n",
        "Label\tFile Name\n3\ta.png\n65\tsub\\é b.png",
        "Validation labels, v2\n\nFILENAME,LABEL\n\na.png,3\n,\nsub/e\u0301 b.png,65.0\n",
        'sep=;\n"filename";"label"\n"./a.png";"3"\n"sub/é b.png";"65"\n',
        ",filename,label,synset\n0,a.JPEG,3,n1\n1,sub/é b,65,n2\n2,absent.png,1,n3\n",
        "filename, label\n A.PNG , 3\nfilename, label\nsub/é b.png, 65\nsub/é b.png, 65\n",
        "a.JPEG 3\r\n\r\nsub/é b.JPEG  65 \r\n",
        "Validation labels\n\na 3\né b 65\n",
        "\ufeffa.png;3\nsub/é b.png;65,0\n",
        "ImageId TrueLabel\na 4\nsub/é b 66\n",
        "ImageId,PredictionString\na,n01491361 1 2 3 4 n01491361 5 6 7 8 \né b,n01751748 1 2 3 4\n",
        "filename,class_name\na.png,Tiger_Shark\nsub/é b.png,sea snake\n",
    ],
)
def test_label_files_as_people_save_them(text, tmp_path):
    assert labelled(tmp_path, text).labels == [3, 65]


@pytest.mark.parametrize(
    "text",
    [
        '{"a.JPEG": 3, "sub/é b": 65.0}',
        '{"a.png": {"class_name": "crane", "class_id": 3}, "é b": {"class_id": "65"}}',
        '\ufeff[{"File": "a.png", "Label": "tiger shark"}, {"Label": 65, "File": "sub/é b.png"}]',
        '[["a.png", 3], ["sub/é b.png", "n01751748"]]',
    ],
)
def test_json_label_files(text, tmp_path):
    assert labelled(tmp_path, text, file="labels.json").labels == [3, 65]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a.png": 3, "a.png": 4}', "items 1 and 2"),
        ('{"a.png": [3, 4]}', "item 1"),
        ('{"a.png": {"score": 3}}', "does not give images their classes"),
        ("[3]", "in which order"),
        ('{"a.png": 3', "not valid JSON"),
    ],
)
def test_unclear_json_is_refused(text, message, tmp_path):
    with pytest.raises(CogoError, match=rf"labels\.json.*{message}"):
        labelled(tmp_path, text, ["a.png"], "labels.json")


def test_the_nips_columns_count_from_one(tmp_path):
    text = "ImageId,URL,TrueLabel,TargetClass\na,,4,1000\n"
    images = labelled(tmp_path, text, ["a.png"], with_goals=True)
    assert (images.labels, images.listed_goals) == ([3], [999])
    with pytest.raises(CogoError, match="--label-base 0 or --label-base 1"):
        labelled(tmp_path, text, ["a.png"], models=[OnlyClasses(1001)])


@pytest.mark.parametrize(
    ("text", "base", "label"),
    [
        ("ImageId,TrueLabel\na,0\n", 0, 0),
        ("filename,TrueLabel\na,4\n", 1, 3),
        ("filename,label\na,1000\n", 1, 999),
        ("filename,label\na,4\nabsent,1000\n", 1, 3),
    ],
)
def test_label_base_settles_a_doubtful_file(text, base, label, tmp_path):
    with pytest.raises(CogoError, match=f"--label-base {base}"):
        labelled(tmp_path, text, ["a.png"])
    assert labelled(tmp_path, text, ["a.png"], label_base=base).labels == [label]


def test_a_bare_name_does_not_label_namesakes_in_different_folders(tmp_path):
    names = ["x/a.png", "y/a.png"]
    assert labelled(tmp_path, "y/a.jpg 2\nx/a.jpg 1\n", names).labels == [1, 2]
    with pytest.raises(CogoError, match=r"no row for the image 'x/a\.png'"):
        labelled(tmp_path, "a.png 1\n", names, limit=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,3,4\n", "no header"),
        (b"image,prediction\na.png,3\n", "no header"),
        (b"3\n", "in which order"),
        (b"", "no header"),
        (b"ImageId,PredictionString\na,n01491361 1 2 3 4 n01751748 5 6 7 8\n", "line 2"),
        (b"filename,label\nb.png,3\n", "no row for the image 'a.png'"),
        (b"filename,label\na.png,kitten\n", "line 2.*not a class of"),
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
    with pytest.raises(CogoError, match=rf"labels\.csv.*{message}"):
        labelled(tmp_path, content, ["a.png"])


def test_a_row_for_one_image_does_not_label_its_namesake(tmp_path):
    with pytest.raises(CogoError, match=r"no row for the image 'a\.jpg'"):
        labelled(tmp_path, "filename,label\na.png,1\n", ["a.jpg", "a.png"], limit=1)


def test_input_past_a_limit_is_refused(data, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(CogoError, match="over 1,000 pixels"):
        open_data(data)
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(CogoError, match="Keep only the rows"):
        open_data(data)


def test_images_are_taken_by_name_and_stray_files_ignored(tmp_path):
    root = write_folder(tmp_path / "data", labels=[5, 6, 7, 8])
    (root / "labels.csv").rename(root / "Labels.CSV")
    (root / "000.png").rename(root / "000.PNG")
    for stray in (".DS_Store", "._001.png", "notes.txt"):
        (root / stray).write_text("not an image")
    (root / "loop").symlink_to(root)
    assert open_data(root).names == ["000.PNG", "001.png", "002.png", "003.png"]
    part = open_data(root, skip=1, limit=2)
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
    folder = open_data(SHARED_DATA / "odd-images")
    loaded = dict(zip(folder.names, folder.load(slice(None), (64, 64)).astype(int), strict=True))
    assert len(loaded) == len(list((SHARED_DATA / "odd-images").iterdir()))
    assert np.abs(loaded["Landscape_6.jpg"] - loaded["Landscape_1.jpg"]).mean() < 5
    assert loaded["basn0g16.png"].mean() < 200


@pytest.mark.real
@pytest.mark.parametrize("file", ["ilsvrc_1000.csv", "nips17_shape.csv", "tgr_shape.json"])
def test_label_files_from_other_tools(file):
    root = SHARED_DATA / "imagenet-320"
    given = open_data(root, SHARED_DATA / "label-files" / file, limit=20)
    assert given.labels == open_data(root, limit=20).labels


@pytest.mark.real
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("caffe_val.txt", {1: 65, 2: 970}),
        ("LOC_val_solution.csv", {8726: 278, 26161: 241}),
        ("transferattack_labels.csv", {18317: 0, 45761: 1}),
    ],
)
def test_label_files_for_other_images(file, expected, tmp_path):
    write_images(tmp_path, [f"ILSVRC2012_val_{number:08}.png" for number in expected])
    given = open_data(tmp_path, SHARED_DATA / "label-files" / file)
    assert given.labels == list(expected.values())


@pytest.mark.real
def test_transferattacks_goals(tmp_path):
    file = SHARED_DATA / "label-files" / "transferattack_targeted_labels.csv"
    name, label, goal = file.read_text().splitlines()[1].split(",")
    given = open_data(write_images(tmp_path, [name]), file, with_goals=True)
    assert (given.labels, given.listed_goals) == ([int(label)], [int(goal)])
