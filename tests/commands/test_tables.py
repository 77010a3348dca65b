"""Tables of points from ImageJ, from napari, and from congeal itself."""

import csv
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from drawn import clouds, congeal_command, refusal, save_all

FRAMES = np.array([clouds(0, (120, 96))[:, 3 * k : 3 * k + 96] for k in range(4)])


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def moved(table, **calibration):
    tifffile.imwrite("movie.tif", FRAMES, imagej=True, **{"metadata": {"axes": "TYX"}} | calibration)
    congeal_command("register", "movie.tif", "--reference-frame", 0, "-o", "run")
    Path("in.csv").write_text(table)
    return congeal_command("apply", "run", "in.csv", "-o", "out.csv")


def rows(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize(
    ("table", "x", "y"),
    [
        (" ,X,Y,Frame\n1,50,40,3\n", "X", "Y"),
        ("Area ,Mean ,X,Y,Slice \n0,9,50,40,3\n", "X", "Y"),
        (" ,X,Y,Slice,Frame\n1,50,40,1,3\n", "X", "Y"),
        ("X,Y,Frame\n50,40,2\n", "X", "Y"),
        ("Area,X,Y,Frame\n1,50,40,2\n1,50,40,0\n", "X", "Y"),
        ("index,axis-0,axis-1,axis-2\n0,2.0,40,50\n", "axis-2", "axis-1"),
        ("index,axis-0,axis-1,axis-2,axis-3\n0,2.0,7,40,50\n", "axis-3", "axis-2"),
    ],
)
def test_a_point_on_the_third_frame_is_moved_by_its_shift(table, x, y):
    assert moved(table).exit_code == 0
    first = rows("out.csv")[0]
    assert (float(first[x]), float(first[y])) == pytest.approx((56, 40), abs=0.05)
    congeal_command("apply", "run", "out.csv", "--inverse", "-o", "back.csv")
    assert float(rows("back.csv")[0][x]) == pytest.approx(50, abs=1e-3)


@pytest.mark.parametrize(("size", "origin"), [(0.25, 0), (0.25, 48), (1e-5, 0)])
def test_imagej_points_are_moved_in_the_images_own_unit(size, origin):
    metadata = {"axes": "TYX", "unit": "mm", "xorigin": origin}
    assert (
        moved(
            f" ,X,Y,Frame\n1,{(50 - origin) * size},{40 * size},3\n", resolution=(1 / size,) * 2, metadata=metadata
        ).exit_code
        == 0
    )
    assert float(rows("out.csv")[0]["X"]) / size == pytest.approx(56 - origin, abs=0.05)


def test_imagej_points_whose_unit_is_in_doubt_are_refused():
    in_pixels = moved(" ,X,Y,Frame\n1,50,40,3\n", resolution=(4, 4), metadata={"axes": "TYX", "unit": "um"})
    assert "lie outside" in refusal(in_pixels)
    Path("movie.tif").unlink()
    assert "its unit must be read" in refusal(congeal_command("apply", "run", "in.csv", "-o", "out.csv"))


@pytest.mark.parametrize(("area", "x"), [(9, 96 - 30.5), (0, 95 - 30.5)])
def test_imagejs_centroids_count_from_a_corner_and_its_clicks_from_a_centre(area, x):
    save_all(Path("set"), [FRAMES[0], FRAMES[0, ::-1, ::-1]])
    congeal_command("register", "set/0.png", "set/1.png", "--transform", "rigid", "-o", "run")
    Path("in.csv").write_text(f" ,Area,Mean,X,Y\n1,{area},90,30.5,30.5\n")
    congeal_command("apply", "run", "in.csv", "-o", "out.csv")
    assert float(rows("out.csv")[0]["X"]) == pytest.approx(x, abs=0.05)


def test_a_row_without_a_coordinate_passes_through():
    assert moved("frame,x,y\n2,NaN,NaN\n,,7\n2,50,\nNA,#N/A,null\n2,50,40\n").exit_code == 0
    assert [(row["x"], row["y"]) for row in rows("out.csv")[:4]] == [
        ("NaN", "NaN"),
        ("", ""),
        ("", ""),
        ("#N/A", "null"),
    ]
    assert float(rows("out.csv")[4]["x"]) == pytest.approx(56, abs=0.05)


@pytest.mark.parametrize("last", ["third", 'third"'])
def test_a_stray_quote_is_named_and_a_note_of_two_lines_is_kept(last):
    assert "line 2 opens a quote" in refusal(moved(f'x,y,frame,name\n5,5,0,"first\n6,6,0,second\n7,7,0,{last}\n'))
    assert moved('x,y,frame,name\n5,5,0,"first,\nand more"\n').exit_code == 0


def test_a_typed_accent_finds_the_file_as_macos_spells_it():
    shutil.move(save_all(Path("set"), FRAMES) / "2.png", "set/co\u0302te\u0301.png")
    congeal_command("register", "set/0.png", "set", "--transform", "translation", "-o", "run")
    Path("in.csv").write_text("file,x,y\nc\u00f4t\u00e9.png,50,40\n", "utf-8")
    congeal_command("apply", "run", "in.csv", "-o", "out.csv")
    assert float(rows("out.csv")[0]["x"]) == pytest.approx(56, abs=0.05)


@pytest.mark.parametrize("name", ["-20C.png", "=1+1.png", *[os.fsdecode(b"caf\xe9.png")] * (sys.platform == "linux")])
def test_any_name_survives_a_trip_through_our_own_table(name):
    shutil.move(save_all(Path("set"), FRAMES) / "2.png", Path("set", name))
    congeal_command("register", "set/0.png", "set", "--transform", "translation", "-o", "run")
    Path("marks.csv").write_text("x,y\n50,40\n")
    assert congeal_command("apply", "run", "marks.csv", f"--from={name}", "-o", "all.csv").exit_code == 0
    assert congeal_command("apply", "run", "all.csv", "-o", "back.csv").exit_code == 0
    assert [float(row["x"]) for row in rows("back.csv")] == pytest.approx([56] * 3, abs=0.05)
