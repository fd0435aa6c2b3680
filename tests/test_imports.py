"""Predictions from other systems, imported as targets."""

import numpy as np
import pytest
import torch

import cogo_runtime
from cogo_engine.errors import CogoError
from cogo_runtime.data import table
from cogo_runtime.report.png_export import export_images
from scripted_runs import ScriptedRun

NAMES = ["a.jpg", "b.jpg", "b.png", "c.png", "d.png", "sub/a.png", "sub/é, e.png", "z.png"]
FILES = ["a.png", "b.jpg.png", "b.png.png", *NAMES[3:]]
LABELS = [0, 1, 2, 3, 4, 5, 6, 7]
CLEAN = [0, 1, 2, 3, 4, 5, 8, 7]
ATTACKED = [5, 1, 0, 3, 4, 8, 6, 7]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = ScriptedRun(tmp_path / "run", len(NAMES), names=NAMES, shard=3)
    run.store.write_index(run.manifest, NAMES, NAMES, LABELS)
    run.attack("mim", {})
    run.report()
    return run


def lines(row='"S/{folder}/{file}",{answer}', shift=0, **folders):
    return [
        row.format(folder=folder, file=file, answer=answer + shift, number=number)
        for folder, answers in (folders or {"clean": CLEAN, "mim": ATTACKED}).items()
        for number, (file, answer) in enumerate(zip(FILES, answers, strict=True))
    ]


def write(run, rows, header="image,prediction", name="p.csv"):
    (run.store.root.parent / name).write_bytes("\n".join([header, *rows, ""]).encode())
    return name


def score(run, targets):
    return cogo_runtime.score(run.store.root, targets, progress=False)


def counts(report):
    return [(cell.clean_correct, cell.fooled, cell.adversarial_wrong) for cell in report.cells]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("image,prediction", lines()[::-1]),
        ("image,prediction", lines('"S/{folder}/{file}",{answer:.18e}')),
        (
            "\ufeffResults\r\n\r\nFile Name;Top-1\r",
            lines("C:\\x\\S\\{folder}\\{file};{answer},0\r"),
        ),
        (",path,pred", lines('{number},"/mnt/S/mim/S/{folder}//{file}",{answer}.0')),
        ("Predicted_Class\tlabel\tIMAGE", lines("{answer}\t{number}\ts/{folder}/{file}")),
        ("image|path|class", lines("{file}|./S/{folder}/{file}|{answer}")),
        ("image,prediction", [*lines(), ",", "image,prediction", *lines()]),
        ("image,prediction", lines(clean=CLEAN, mim_eps8=ATTACKED)),
        ("image,prediction", [row.upper().replace('.PNG"', '.jpeg"') for row in lines()]),
    ],
)
def test_files_as_people_save_them(header, rows, run):
    report = score(run, write(run, rows, header))
    np.testing.assert_array_equal(report.rows[0].answers["p.csv"], [CLEAN, ATTACKED])
    assert counts(report) == [(7, 3, 3)]
    assert report.complete


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("a,b", lines(), "no header"),
        ("image,prediction", lines()[:-1], "no row for 1 of the 8 images in 'S/mim'.*z.png"),
        ("image,prediction", lines(mim=ATTACKED), "cogo images --clean"),
        ("image,prediction", lines(clean=CLEAN), "no row for 8 of the 8"),
        ("image,prediction", [*lines(), "S/mim/a.png,1"], "lines 10 and 18 disagree"),
        ("image,prediction", [*lines(), "S/mim/y.png,1"], "line 18.*not an image of this run"),
        ("image,prediction", [*lines(), "T/mim/a.png,1"], "none of this run's folders"),
        ("image,prediction", lines(clean=CLEAN, mim_eps4=ATTACKED), "none of this run's folders"),
        ("image,prediction", lines('"{file}",{answer}'), "like 'S/mim/a.png'"),
        ("image,prediction", [*lines()[:-1], "S/mim/z.png,"], "line 17"),
        ("image,prediction", [*lines()[:-1], "S/mim/z.png,-1"], "line 17"),
        ("image,prediction", [*lines()[:-1], "S/mim/z.png,0.93"], "'0.93' is not a class"),
        ("image,prediction", [*lines()[:-1], "S/mim/z.png,10"], "line 17: there is no class 10"),
        ("image,prediction", lines(shift=1), "0 of 8 .* but 7 do if its classes count from 1"),
        ("image,pred,top1", lines('"S/{folder}/{file}",{answer},1'), "'pred' or 'top1'"),
        ("image,label,best", lines('"S/{folder}/{file}",{number},{answer}'), "true labels"),
    ],
)
def test_doubtful_files_are_refused_and_change_nothing(header, rows, message, run):
    before = (run.store.root / "run.json").read_bytes()
    with pytest.raises(CogoError, match=rf"^p\.csv.*{message}"):
        score(run, write(run, rows, header))
    assert (run.store.root / "run.json").read_bytes() == before


def test_a_file_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 100)
    with pytest.raises(CogoError, match="Keep only the rows"):
        score(run, write(run, lines()))


def test_a_toml_gives_the_name_the_family_and_the_first_class(run, tmp_path):
    settings = "model = 'p.csv'\nname = '=phone'\nfamily = 'CNN'\nclass_offset = 1\n"
    (tmp_path / "p.toml").write_text(settings)
    report = score(run, [write(run, lines(shift=1)), tmp_path / "p.toml"])
    assert [(cell.target, cell.family) for cell in report.cells] == [("=phone", "cnn")]
    assert counts(report) == [(7, 3, 3)]
    assert ",'=phone," in report.render("csv")
    with pytest.raises(CogoError, match="7 do if its classes count from 0"):
        score(run, write(run, lines()))


def test_a_weak_model_that_counts_from_one_is_noticed(tmp_path):
    run = ScriptedRun(tmp_path / "run", 40)
    run.attack("mim", {})
    run.report()
    rows = [f"S/{f}/{n:03}.png,{1 if n < 10 else 5}" for f in ("clean", "mim") for n in range(40)]
    with pytest.raises(CogoError, match="but 10 do"):
        score(run, tmp_path / write(run, rows))
    (tmp_path / "p.toml").write_text("model = 'p.csv'\nclass_offset = 0")
    assert counts(score(run, tmp_path / "p.csv")) == [(0, 0, 40)]


def test_without_labels_only_goals_make_the_numbering_matter(run):
    run.manifest.data.label_file = None
    run.target("direct", clean=CLEAN)
    run.report()
    assert counts(score(run, write(run, lines(shift=500)))) == [(8, 4, 4)]
    run.manifest.data.goals = "class 8"
    run.store.write_index(run.manifest, NAMES, NAMES, None, [8] * 8)
    run.report()
    with pytest.raises(CogoError, match="match those of direct"):
        score(run, write(run, lines(shift=1)))


def test_every_exported_png_finds_its_way_back(run, tmp_path):
    run.attack("mim", {}, levels=4)
    run.attack("cogo:steps=2", {}, surrogate="-models/T")
    run.report()
    export_images(run.store.root, tmp_path / "png", with_clean=True)
    answers = {"clean": CLEAN, "mim_eps8": ATTACKED, "mim_eps4": LABELS}
    rows = [
        f'"{folder / file}",{answers.get(folder.name, [9] * 8)[number]}'
        for folder in (tmp_path / "png").glob("*/*")
        for number, file in enumerate(FILES)
        if (folder / file).exists()
    ]
    assert counts(score(run, write(run, rows))) == [(7, 3, 3), (7, 0, 0), (7, 7, 8)]


def test_names_decide_what_is_kept_and_what_is_replaced(run, tmp_path):
    def zero(images):
        return torch.eye(10)[[0] * len(images)]

    score(run, [write(run, lines()), zero])
    assert [cell.target for cell in score(run, tmp_path / "p.csv").cells] == ["zero", "p.csv"]
    report = score(
        run, [write(run, lines(), name="q.csv"), write(run, lines(clean=CLEAN, mim=CLEAN))]
    )
    assert counts(report) == [(1, 0, 7), (7, 0, 1), (7, 3, 3)]
    assert report.means[0].targets == ["zero", "p.csv", "q.csv"]
    with pytest.raises(CogoError, match="its own name"):
        score(run, {"zero": "p.csv"})
    for file in "pq":
        (tmp_path / f"{file}.toml").write_text(f"model = '{file}.csv'\nname = 'phone'")
    with pytest.raises(CogoError, match="Two different targets are called 'phone'"):
        score(run, ["p.toml", "q.toml"])


def test_the_commands(cogo, run, data):
    file = write(run, lines())
    assert "phone" in cogo("score", "run", "--target", file, "--name", "phone").out
    assert "imported" in cogo("report", "run", "--format", "html").out
    start = "run", "--data", data, "--out", "new"
    for arguments, message in [
        (("score", "run", "--target", file, "--device", "cpu"), "cannot change"),
        (("score", "run", "--target", file, "--target", file, "--name", "x"), "one --target"),
        (("score", "run", "--target", "absent.csv"), "no such file"),
        ((*start, "--surrogate", "resnet18", "--target", file), "cogo score RUN --target p.csv"),
        ((*start, "--surrogate", file, "--target", "resnet18"), "a model with gradients"),
    ]:
        result = cogo(*arguments)
        assert (result.status, message in result.err) == (2, True), result.err
