"""`congeal stitch`: its files, and what other commands make of them."""

import csv
import json

import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from drawn import by_name, congeal_command, records_of, refusal, save_all
from tiled import grid_places, misses, pixels, scene, tiles_at

import congeal

PLACES = grid_places(3, 2)
TILES = tiles_at(PLACES)


def shifts(out):
    return np.array([np.array(each.get("matrix") or each["best_guess"])[:2, 2] for each in records_of(out)])


def gap_to_scene(image, out):
    truth = scene(pixels(image.shape[::-1]) - np.median(shifts(out) - PLACES, axis=0))
    return np.abs(image - truth)[10:-10, 10:-10].mean()


@pytest.fixture
def folder(tmp_path):
    return save_all(tmp_path / "tiles", TILES)


@pytest.fixture
def run(folder, tmp_path):
    assert congeal_command("stitch", folder, "-o", tmp_path / "out").exit_code == 0
    return tmp_path / "out"


def test_the_mosaic_is_a_pyramid_that_register_takes(run, folder, tmp_path):
    with tifffile.TiffFile(run / "mosaic.ome.tif") as file:
        assert len(file.series[0].levels) > 1 and gap_to_scene(file.asarray(), run) < 1.5
    assert "All 6 tiles were placed" in (run / "report.html").read_text("utf-8")
    assert (
        congeal_command("register", run / "mosaic.ome.tif", folder / "4.png", "-o", tmp_path / "again").exit_code == 0
    )
    assert shifts(tmp_path / "again")[0] == pytest.approx(shifts(run)[4], abs=0.1)


def test_a_file_of_positions_keeps_its_channels_times_and_calibration(tmp_path):
    tiles = [np.full_like(TILES[0], 128), *TILES[1:]]
    with tifffile.TiffWriter(path := tmp_path / "scan.ome.tif", ome=True) as file:
        for tile, (x, y) in zip(tiles, PLACES.round(-1) * -0.5, strict=True):
            planes = {
                "PositionX": [x] * 4,
                "PositionXUnit": ["µm"] * 4,
                "PositionY": [y] * 4,
                "PositionYUnit": ["µm"] * 4,
            }
            names = {"axes": "TCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Channel": {"Name": ["DAPI", "GFP"]}}
            stack = np.array([[tile, 0 * tile + 9], [tile // 2, 0 * tile + 5]], np.uint16)
            file.write(stack, photometric="minisblack", metadata=names | {"Plane": planes})
    result = congeal_command("stitch", path, "--channel", "DAPI", "-o", out := tmp_path / "out")
    assert result.exit_code == 3 and "stage positions" in result.stdout and misses(shifts(out), PLACES).max() < 12
    assert [each["series"] for each in records_of(out)] == list(range(6))
    described = ome_types.from_tiff(out / "mosaic.ome.tif").images[0].pixels
    assert described.physical_size_x == 0.5 and [each.name for each in described.channels] == ["DAPI", "GFP"]
    assert tifffile.imread(out / "mosaic.ome.tif")[:, 1, 50, 50].tolist() == [9, 5]


def test_zarr(folder, tmp_path):
    out = tmp_path / "out"
    assert congeal_command("stitch", folder, "--format", "zarr", "-o", out).exit_code == 0
    assert gap_to_scene(np.squeeze(zarr.open_group(out / "mosaic.ome.zarr")["0"][:]), out) < 1.5


@pytest.mark.parametrize(
    "lines",
    [
        [
            "# Define the image coordinates",
            "dim = 3",
            *(f"{i}.png; ; ({x:.3e}, {y}, 0.0)" for i, (x, y) in enumerate(PLACES)),
        ],
        [
            "\ufeffFile;X;Y",
            *(
                f"C:\\scan\\{i}.tif;{x};{y}".replace(".", ",").replace(",tif", ".tif")
                for i, (x, y) in enumerate(PLACES)
            ),
        ],
    ],
)
def test_positions_as_programs_save_them_place_a_blank_tile(tmp_path, lines):
    folder = save_all(tmp_path / "tiles", [*TILES[:5], 0 * TILES[5]])
    (file := tmp_path / "positions.txt").write_bytes("\r\n".join(lines).encode())
    out = tmp_path / "out"
    assert congeal_command("stitch", folder, "--positions", file, "-o", out).exit_code == 3
    assert "stage positions" in by_name(out)["5.png"]["note"] and misses(shifts(out), PLACES).max() < 0.2


def test_positions_of_other_files_are_refused(folder, tmp_path):
    (file := tmp_path / "positions.csv").write_text("file,x,y\na.png,0,0\nb.png,9,0\n")
    assert "such as a.png" in refusal(congeal_command("stitch", folder, "--positions", file, "-o", tmp_path / "out"))


def test_a_damaged_tile_gets_a_record_and_is_added_once_it_is_repaired(folder, tmp_path):
    whole = (folder / "2.png").read_bytes()
    (folder / "2.png").write_bytes(whole[:500])
    out = tmp_path / "out"
    assert congeal_command("stitch", folder, "-o", out).exit_code == 3
    assert [each["status"] for each in records_of(out)] == ["ok", "ok", "error", "ok", "ok", "ok"]
    (folder / "2.png").write_bytes(whole)
    assert congeal_command("stitch", folder, "-o", out).exit_code == 0
    assert gap_to_scene(tifffile.imread(out / "mosaic.ome.tif"), out) < 1.5


def test_a_second_run_writes_only_what_is_missing(run, folder):
    written, found = (run / "mosaic.ome.tif").stat().st_mtime_ns, json.loads((run / "run.json").read_text())["found"]
    assert "Matching" not in congeal_command("stitch", folder, "-o", run).stderr
    assert (run / "mosaic.ome.tif").stat().st_mtime_ns == written
    (run / "mosaic.ome.tif").unlink()
    assert "Matching" not in congeal_command("stitch", folder, "-o", run).stderr
    assert (run / "mosaic.ome.tif").exists() and json.loads((run / "run.json").read_text())["found"] == found


def test_a_mosaic_is_not_lost_with_a_tile(run, folder):
    (folder / "2.png").unlink()
    assert "2.png is no longer" in refusal(congeal_command("stitch", folder, "-o", run))
    assert gap_to_scene(tifffile.imread(run / "mosaic.ome.tif"), run) < 1.5


def test_anothers_mosaic_is_not_replaced(folder, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "mosaic.ome.tif").write_bytes(b"mine")
    assert "not made by congeal" in refusal(congeal_command("stitch", folder, "-o", out, "--overwrite"))
    assert (out / "mosaic.ome.tif").read_bytes() == b"mine"


def test_an_edited_mosaic_is_not_replaced(run, folder):
    tifffile.imwrite(run / "mosaic.ome.tif", TILES[0])
    assert "not made by congeal" in refusal(congeal_command("stitch", folder, "-o", run, "--overwrite"))
    assert np.array_equal(tifffile.imread(run / "mosaic.ome.tif"), TILES[0])


def test_the_pages_of_a_tiff_can_be_the_tiles(tmp_path):
    tifffile.imwrite(path := tmp_path / "pages.tif", np.array(TILES), photometric="minisblack", metadata=None)
    words = "stitch", path, "-o", tmp_path / "out"
    assert "--axes PYX" in refusal(congeal_command(*words))
    assert congeal_command(*words, "--axes", "PYX").exit_code == 0
    assert misses(shifts(tmp_path / "out"), PLACES).max() < 0.1


def test_apply_joins_labels_without_mixing_them(run, tmp_path):
    labels = save_all(tmp_path / "labels", [np.full_like(TILES[0], 10 * (1 + i)) for i in range(6)])
    out = tmp_path / "applied"
    assert congeal_command("apply", run, labels, "--labels", "-o", out).exit_code == 0
    image = tifffile.imread(out / "mosaic.ome.tif")
    assert set(np.unique(image)) == set(range(0, 70, 10))
    assert [image[y, x] for x, y in (shifts(run) + 60).astype(int)] == list(range(10, 70, 10))


def test_apply_takes_points_into_the_mosaic(run, tmp_path):
    x, y = PLACES[0] + (110, 50) - PLACES[1]
    (table := tmp_path / "points.csv").write_text(f"file,x,y\n0.png,110,50\n1.png,{x},{y}\n")
    moved = tmp_path / "moved.csv"
    assert congeal_command("apply", run, table, "-o", moved).exit_code == 0
    first, second = ([float(row[axis]) for axis in "xy"] for row in csv.DictReader(moved.read_text().splitlines()))
    assert first == pytest.approx(second, abs=0.05)


def test_compare_takes_the_mosaics_ragged_edge_for_no_change(tmp_path):
    places = grid_places(3, 3, jitter=7)
    congeal_command("stitch", save_all(tmp_path / "tiles", tiles_at(places)), "-o", tmp_path / "out")
    save_all(tmp_path / "whole", tiles_at([(-20, -20)], size=(360, 310)))
    congeal_command("compare", tmp_path / "whole/0.png", tmp_path / "out/mosaic.ome.tif", "-o", tmp_path / "changes")
    assert records_of(tmp_path / "changes")[0]["regions"] == []


@pytest.mark.parametrize("name", ["mosaic.ome.tif", "mosaic.tif"])
def test_a_mosaic_saved_from_python_shows_no_change_at_its_edge_either(tmp_path, name):
    mosaic = congeal.stitch(tiles_at(grid_places(3, 3, jitter=7)))
    mosaic.save(tmp_path / name)
    assert np.array_equal(tifffile.imread(tmp_path / name), mosaic.image)
    save_all(tmp_path / "whole", tiles_at([(-20, -20)], size=(360, 310)))
    congeal_command("compare", tmp_path / "whole/0.png", tmp_path / name, "-o", tmp_path / "changes")
    assert records_of(tmp_path / "changes")[0]["regions"] == []


def test_tiles_of_two_pixel_sizes_are_refused(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    for number, tile in enumerate(TILES):
        tifffile.imwrite(folder / f"{number}.ome.tif", tile, metadata={"PhysicalSizeX": 0.5 if number else 1})
    assert "0.ome.tif has 1 µm" in refusal(congeal_command("stitch", folder, "-o", tmp_path / "out"))


def test_a_mistyped_position_of_an_empty_tile_does_not_stretch_the_mosaic(tmp_path):
    folder, places = save_all(tmp_path / "tiles", [*TILES[:5], np.full_like(TILES[0], 128)]), PLACES.copy()
    places[5, 0] *= 100
    (table := tmp_path / "stage.csv").write_text(
        "file,x,y\n" + "".join(f"{n}.png,{x},{y}\n" for n, (x, y) in enumerate(places))
    )
    congeal_command("stitch", folder, "--positions", table, "-o", tmp_path / "out")
    assert max(tifffile.imread(tmp_path / "out/mosaic.ome.tif").shape) < 330


def test_a_tile_that_is_damaged_in_another_channel_gets_a_record(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    for number, tile in enumerate(TILES):
        tifffile.imwrite(
            path := folder / f"{number}.ome.tif", np.array([tile, tile]), metadata={"axes": "CYX"}, compression="zlib"
        )
    with tifffile.TiffFile(path) as file:
        start = file.pages[1].dataoffsets[0]
    path.write_bytes((content := path.read_bytes())[:start] + bytes(40) + content[start + 40 :])
    assert congeal_command("stitch", folder, "--channel", 0, "-o", tmp_path / "out").exit_code == 3
    assert [each["status"] for each in records_of(tmp_path / "out")] == ["ok"] * 5 + ["error"]
