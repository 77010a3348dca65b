import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from bent import POINTS, SIZE, bent_copies, bent_pair, bent_view, breathing, ripple
from drawn import by_name, congeal_command, records_of, save_all
from PIL import Image
from scenes import eight_bit, scene

NONRIGID = "--transform", "nonrigid"


@pytest.fixture
def run(tmp_path):
    """A run of two bent images, and their functions to the reference."""
    reference, first, truth = bent_pair()
    second, other = bent_view(scene(0), ripple(2, 7))
    Image.fromarray(reference).save(tmp_path / "reference.png")
    save_all(tmp_path / "in", [first, eight_bit(second)])
    assert register(tmp_path).exit_code == 0
    return tmp_path / "run", (truth, other)


def register(home, *options):
    return congeal_command("register", home / "reference.png", home / "in", "-o", home / "run", *(options or NONRIGID))


def carried(run, key, value, points, *options):
    table = run.parent / "points.csv"
    table.write_text(f"{key},x,y\n" + "".join(f"{value},{x},{y}\n" for x, y in points))
    congeal_command("apply", run, table, "-o", run.parent / "moved.csv", "--overwrite", *options)
    return np.genfromtxt(run.parent / "moved.csv", delimiter=",", names=True, encoding="utf-8-sig")[["x", "y"]].tolist()


def test_points_go_through_the_field_both_ways_and_from_image_to_image(run):
    out, (truth, other) = run
    assert [each["field"] for each in records_of(out)] == [
        "fields/0.png.npz",
        "fields/1.png.npz",
    ]
    np.testing.assert_allclose(carried(out, "file", "0.png", POINTS), truth(POINTS), atol=0.2)
    np.testing.assert_allclose(carried(out, "file", "0.png", truth(POINTS), "--inverse"), POINTS, atol=0.2)
    on_second = np.array(carried(out, "file", "0.png", POINTS, "--from", "0.png"))[-len(POINTS) :]
    np.testing.assert_allclose(other(on_second), truth(POINTS), atol=0.3)
    assert "The deformed grid" in (out / "report.html").read_text("utf-8")


def test_labels_go_back_through_the_field_and_that_run_can_be_applied_too(run, tmp_path):
    out, (truth, _) = run
    stripes = np.broadcast_to(np.arange(SIZE[0], dtype=np.uint8) // 20 * 7, SIZE[::-1])
    congeal_command(
        "apply", out, save_all(tmp_path / "labels", [stripes]), "-o", tmp_path / "back", "--inverse", "--labels"
    )
    moved, (x, y) = np.array(Image.open(tmp_path / "back/images/0.png")), POINTS.astype(int).T
    assert np.mean(moved[y, x] == truth(POINTS)[:, 0].round() // 20 * 7) > 0.97
    np.testing.assert_allclose(carried(tmp_path / "back", "file", "0.png", truth(POINTS)), POINTS, atol=0.2)


def test_the_manuals_lines_give_the_aligned_image_from_a_displacement_field(run, tmp_path, monkeypatch):
    congeal_command("apply", run[0], tmp_path / "in", "-o", tmp_path / "dense", "--displacements")
    manual = (Path(__file__).parents[2] / "docs/nonrigid.md").read_text("utf-8")
    (lines,) = [block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "SimpleITK" in block]
    monkeypatch.chdir(tmp_path)
    names = {"image": np.array(Image.open("in/0.png"), np.float32)}
    exec(lines.replace("b.png", "0.png"), names)
    written = np.array(Image.open(run[0] / "images/0.png"))
    for library in "opencv", "scipy", "simpleitk":
        assert np.abs(names[f"by_{library}"] - written)[10:-10, 10:-10].mean() < 0.8, library


@pytest.mark.parametrize("harm", ["missing", "cut short", "one byte", "other arrays"])
def test_a_lost_field_is_named_and_the_same_command_repairs_it(run, tmp_path, harm):
    field = run[0] / "fields/0.png.npz"
    content = field.read_bytes()
    field.unlink()
    if harm == "other arrays":
        np.savez(field, a=[1])
    elif harm != "missing":
        field.write_bytes(content[:500] + (b"" if harm == "cut short" else bytes([content[500] ^ 1]) + content[501:]))
    assert congeal_command("apply", run[0], tmp_path / "in", "-o", tmp_path / "applied").exit_code == 3
    lost, whole = records_of(tmp_path / "applied")
    assert (lost["code"], whole["status"]) == ("no_field", "ok") and str(field) in lost["reason"]
    assert np.isnan(carried(run[0], "file", "0.png", POINTS)).all()
    assert register(tmp_path).exit_code == 0 and field.read_bytes() == content


def test_a_matrix_run_over_it_leaves_no_field(run, tmp_path):
    register(tmp_path, "--overwrite")
    assert not any((run[0] / "fields").glob("*"))


def test_a_stack_has_a_field_for_each_frame_also_when_it_is_resumed_from_its_plan(tmp_path, monkeypatch):
    frames, truths = breathing(6)
    tifffile.imwrite(tmp_path / "movie.tif", np.array(frames), imagej=True, metadata={"axes": "TYX"})
    words = "register", tmp_path / "movie.tif", "-o", (out := tmp_path / "run"), "--reference-frame", 1, *NONRIGID

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("congeal.io.formats.tiff.writing.write_tiff", interrupt)
        assert congeal_command(*words).exit_code == 130
    monkeypatch.setattr("congeal.runs.sequence.stabilize", None)
    assert congeal_command(*words).exit_code == 0
    assert [each["field"] for each in records_of(out)] == [f"fields/movie.tif/{time}.npz" for time in range(6)]
    np.testing.assert_allclose(truths[1](np.array(carried(out, "frame", 3, POINTS))), truths[3](POINTS), atol=0.3)
    assert tifffile.imread(out / "images/movie.tif")[:, 20:-20, 20:-20].std(0).mean() < 6  # The noise.


def test_align_and_compare_write_fields(run, tmp_path):
    folder = save_all(tmp_path / "copies", bent_copies(5)[0])
    congeal_command(
        "align", folder, "-o", tmp_path / "aligned", "--features", "gradients", "--transforms-only", *NONRIGID
    )
    congeal_command(
        "compare", tmp_path / "reference.png", tmp_path / "in/0.png", "-o", tmp_path / "compared", *NONRIGID
    )
    for out in tmp_path / "aligned", tmp_path / "compared":
        assert (out / by_name(out)["0.png"]["field"]).is_file()
        assert json.loads((out / "run.json").read_text())["settings"]["transform"] == "nonrigid"
        assert "The deformed grid" in (out / "report.html").read_text("utf-8")
