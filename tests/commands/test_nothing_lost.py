"""A run never replaces or removes an input, a user's own file, or an output that it cannot make again."""

import json
import os
import shutil
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import tifffile
import zarr
from bent import bent_pair
from drawn import by_name, clouds, congeal_command, records_of, refusal, save_all
from PIL import Image
from processes import posix_only

from congeal.io.listing import common_parents
from congeal.io.reading import open_images

pytestmark = posix_only
PAIRS = "register", "set/0.png", "set", "--transform", "translation", "-o", "out"


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_all(Path("set"), [clouds(0, (120, 96))[:, 3 * k : 3 * k + 96] for k in range(5)])


def contents():
    files = (path for path in Path().rglob("*") if path.is_file() and ".congeal" not in path.parts)
    return {path: path.read_bytes() for path in files}


def refused_without_a_change(*words):
    before = contents()
    line = refusal(congeal_command(*words))
    assert contents() == before
    return line


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_that_is_a_link_to_an_output_is_refused(link):
    congeal_command(*PAIRS)
    Path("picked").mkdir()
    link(Path("out/images/1.png").absolute(), "picked/best.png")
    assert "among the inputs" in refused_without_a_change("register", "set/0.png", "picked", "-o", "out", "--overwrite")


@pytest.mark.parametrize("linked", ["out/images", "out/images/inner"])
def test_a_folder_of_outputs_that_is_a_link_to_the_inputs_is_refused(linked):
    congeal_command(*PAIRS)
    shutil.rmtree(linked, ignore_errors=True)
    Path(linked).symlink_to(Path("set").absolute())
    assert "among the inputs" in refused_without_a_change(*PAIRS)


def test_a_link_to_other_files_of_the_same_names_is_refused():
    congeal_command(*PAIRS)
    shutil.rmtree("out/images")
    Path("out/images").symlink_to(save_all(Path("mine"), [clouds(5)] * 2).absolute())
    assert "not made by congeal" in refused_without_a_change(*PAIRS, "--overwrite")


@pytest.mark.parametrize(
    ("own", "options"),
    [("images/new.png", ()), ("images/new.png.tif", ("--format", "tiff")), ("valid/new.png.png", ("--valid-masks",))],
)
def test_a_users_file_is_not_replaced_by_a_new_output(own, options):
    congeal_command(*PAIRS, *options)
    Path("out", own).write_bytes(b"mine")
    assert congeal_command(*PAIRS, *options, "--overwrite").exit_code == 0
    shutil.copy("set/1.png", "set/new.png")
    assert own in refused_without_a_change(*PAIRS, *options)
    assert Path("out", own).read_bytes() == b"mine"


def test_a_folder_that_was_copied_without_its_journal_is_still_ours():
    congeal_command(*PAIRS)
    shutil.rmtree("out/.congeal")
    assert congeal_command(*PAIRS).exit_code == 0


def test_a_sequence_keeps_the_output_of_a_frame_that_was_taken_away():
    congeal_command("register", "set", "-o", "out")
    Path("set/3.png").unlink()
    assert "3.png is no longer among the inputs" in refused_without_a_change("register", "set", "-o", "out")
    assert congeal_command("register", "set", "-o", "out", "--overwrite").exit_code == 0


def test_an_input_that_has_become_unreadable_keeps_its_output():
    congeal_command(*PAIRS)
    Path("set/3.png").write_bytes(b"spoiled")
    assert congeal_command(*PAIRS).exit_code == 3
    assert "earlier output is kept" in by_name(Path("out"))["3.png"]["note"]
    assert Path("out/images/3.png").exists()


def test_two_dots_after_a_link_lead_where_the_system_says():
    Path("link").symlink_to(save_all(Path("set/deep"), []).absolute())
    shutil.copy("set/1.png", "2.png")
    congeal_command("register", "set/0.png", "link/../2.png", "--transform", "translation", "-o", "out")
    assert records_of(Path("out"))[0]["matrix"][0][2] == pytest.approx(6, abs=0.05)


def test_inputs_on_two_drives_are_named_from_a_folder_on_each():
    paths = map(PureWindowsPath, ["C:/a/b/1.png", "D:/x/2.png", "C:/a/c/3.png"])
    assert common_parents(list(paths)) == {"C:\\": PureWindowsPath("C:/a"), "D:\\": PureWindowsPath("D:/x")}


def test_an_odd_file_costs_only_itself():
    Path("set/loop.png").symlink_to("loop.png")
    Image.open("set/1.png").save(f"set/{'n' * 251}.gif")
    assert congeal_command(*PAIRS).exit_code == 3
    codes = [record.get("code") for record in records_of(Path("out"))]
    assert codes == [None] * 4 + ["unreadable", "unwritable"]


def test_a_file_that_does_not_fit_in_memory_costs_only_itself(monkeypatch):
    def read(path, how):
        return np.ones(2**60, bool) if path.stem == "2" else open_images(path, how)

    monkeypatch.setattr("congeal.runs.pairs.open_images", read)
    congeal_command(*PAIRS)
    assert [record.get("code") for record in records_of(Path("out"))] == [None, "too_large", None, None]


@pytest.mark.parametrize("fill", ["nan", "-inf"])
def test_a_fill_that_json_lacks_is_stored_as_text(fill):
    assert [congeal_command(*PAIRS, f"--fill={fill}").exit_code for _ in range(2)] == [0, 0]
    json.loads(Path("out/run.json").read_text(), parse_constant=pytest.fail)
    assert congeal_command("apply", "out", "set/1.png", "-o", "applied").exit_code == 0


@pytest.mark.parametrize(("name", "advice"), [("clip.mp4", "ffmpeg"), ("cells.czi", "OME-TIFF"), ("a.lif", "OME-TIFF")])
def test_a_kind_of_file_that_is_not_read_is_named(name, advice):
    path = save_all(Path("other"), []) / name
    path.write_bytes(bytes(range(256)))
    for words in ("align", path.parent), ("compare", path, "set/0.png"):
        assert advice in congeal_command(*words, "-o", words[0]).output


def test_compare_takes_an_added_visit_and_counts_a_missing_file():
    for visit in "2025", "2026":
        shutil.copytree("set", visit)
    assert congeal_command("compare", "set", "2025", "-o", "out").exit_code == 0
    assert "another input" in refused_without_a_change("compare", "set", "2026", "-o", "out")
    Path("2026/4.png").unlink()
    assert congeal_command("compare", "set", "2025", "2026", "-o", "out").exit_code == 3
    records = records_of(Path("out"))
    assert [(record["visit"], record["status"]) for record in records] == [(1, "ok")] * 5 + [(2, "ok")] * 4
    assert sorted(path.name for path in Path("out/images").iterdir()) == ["2025", "2026"]


def test_a_sequence_keeps_the_output_of_a_frame_that_was_damaged():
    congeal_command("register", "set", "-o", "out")
    Path("set/3.png").write_bytes(b"")
    assert "3.png can no longer be read" in refused_without_a_change("register", "set", "-o", "out")


def test_a_retouched_output_is_the_users_and_a_file_beside_one_is_no_obstacle():
    congeal_command(*PAIRS)
    Path("out/images/1.png.json").write_text("{}")
    assert congeal_command(*PAIRS).exit_code == 0
    Image.fromarray(clouds(7)).save("out/images/1.png")
    for options in (), ("--overwrite",):
        assert "not made by congeal" in refused_without_a_change(*PAIRS, *options)


def write_store():
    zarr.create_array("a.zarr", data=np.array([np.array(Image.open(f"set/{k}.png")) for k in range(3)]))
    congeal_command(*(words := ("register", "a.zarr", "-o", "out")))
    return words


def later(path):
    """As if it had been saved some time after the run."""
    os.utime(path, (then := Path(path).stat().st_mtime + 5, then))


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_an_edited_zarr_is_the_users_and_a_file_browsers_leavings_are_not(options):
    words = write_store()
    Path("out/images/a.zarr/.DS_Store").write_bytes(bytes(6148))
    assert congeal_command(*words, *options).exit_code == 0
    zarr.open_array("out/images/a.zarr/0")[1, 0, 0, :64] = 7
    assert "could be lost" in refused_without_a_change(*words, *options)


def test_a_damaged_zarr_is_written_again_and_no_output_goes_into_an_input():
    words = write_store()
    whole = (chunk := Path("out/images/a.zarr/0/1/0/0/0/0")).read_bytes()
    chunk.write_bytes(whole[:50])
    assert congeal_command(*words).exit_code == 0 and chunk.read_bytes() == whole
    assert "inside the Zarr store" in refused_without_a_change("register", "a.zarr", "-o", "a.zarr/out")


def test_a_tiff_that_was_edited_without_a_change_of_size_is_the_users():
    congeal_command(*PAIRS, "--format", "tiff")
    tifffile.memmap(path := "out/images/1.png.tif")[:9] = 7
    later(path)
    assert "could be lost" in refused_without_a_change(*PAIRS, "--format", "tiff")


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_a_merged_file_does_not_lose_a_round_that_has_gone(lose):
    congeal_command(*(words := (*PAIRS, "--merge", "--transforms-only")))
    lose(Path("set/3.png"))
    assert "3.png" in refused_without_a_change(*words)


def test_rounds_that_cannot_be_merged_are_refused_before_the_earlier_run_is_removed():
    congeal_command(*PAIRS)
    tifffile.imwrite("set/z.tif", np.array([Image.open("set/1.png")] * 3), imagej=True, metadata={"axes": "ZYX"})
    assert "cannot be merged" in refused_without_a_change(*PAIRS, "--merge", "--overwrite")


def test_a_field_that_was_damaged_long_ago_is_written_again():
    save_all(Path("bent"), bent_pair()[:2])
    congeal_command(*(words := ("register", "bent/0.png", "bent/1.png", "--transform", "nonrigid", "-o", "out")))
    whole = (field := Path("out/fields/1.png.npz")).read_bytes()
    field.write_bytes(whole[:400] + bytes(9) + whole[409:])
    os.utime(field, (0, 0))
    assert congeal_command(*words).exit_code == 0 and field.read_bytes() == whole
