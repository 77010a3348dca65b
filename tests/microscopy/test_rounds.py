"""Staining rounds, stage positions, and channels in files of their own."""

import numpy as np
import ome_types
import pytest
import tifffile
from drawn import by_name, congeal_command, records_of, refusal, save_all
from specimens import gap, shifts_in, stain, write_ome, write_positions

SHIFTS = (4.5, -2.25), (-3.0, 1.5)


@pytest.fixture
def rounds(tmp_path):
    """The nuclear stain is drawn from seed 0, and each marker from another."""
    first, second = SHIFTS
    return [
        write_ome(tmp_path / "r1.ome.tif", np.array([stain(0), stain(1)]), "CYX", ["DAPI", "CD3"]),
        write_ome(tmp_path / "r2.ome.tif", np.array([stain(2, first), stain(0, first)]), "CYX", ["Ki67 µ<", "DAPI"]),
        write_ome(tmp_path / "r3.ome.tif", np.array([stain(3, second), stain(0, second)]), "CYX", ["CD8", "dapi 2"]),
    ]


@pytest.mark.parametrize("channel", ["dapi", "0,1,1", "DAPI,1,dapi 2"])
def test_rounds_are_matched_on_their_own_channels_and_merged(rounds, tmp_path, channel):
    out = tmp_path / "out"
    result = congeal_command("register", *rounds, "--channel", channel, "--transform", "rigid", "--merge", "-o", out)
    assert result.exit_code == 0
    assert shifts_in(records_of(out))[:, :2] == pytest.approx(np.array(SHIFTS), abs=0.03)
    pixels = ome_types.from_tiff(out / "merged/merged.ome.tif").images[0].pixels
    assert [each.name for each in pixels.channels] == ["DAPI (r1)", "CD3", "Ki67 µ<", "DAPI (r2)", "CD8", "dapi 2"]
    assert (pixels.physical_size_x, pixels.physical_size_y) == pytest.approx((0.5, 0.5))
    with tifffile.TiffFile(out / "merged/merged.ome.tif") as file:
        assert file.pages.first.is_tiled
        full, half = (level.asarray() for level in file.series[0].levels)
    assert max(gap(plane, stain(seed), 8) for plane, seed in zip(full, (0, 1, 2, 0, 3, 0), strict=True)) < 0.02
    assert half == pytest.approx(full.reshape(6, 64, 2, 80, 2).mean((2, 4)), abs=1)


def test_an_unknown_channel_gets_the_choices(rounds, tmp_path):
    line = refusal(congeal_command("register", *rounds, "--channel", "Hoechst", "-o", tmp_path / "a"))
    assert "no channel is named 'Hoechst'; choose one of 0 (DAPI), 1 (CD3)" in line
    assert congeal_command("register", *rounds, "--channel", "CD", "-o", tmp_path / "b").exit_code == 3
    assert "0 (Ki67 µ<), 1 (DAPI)" in by_name(tmp_path / "b")["r2.ome.tif"]["reason"]
    assert "3" in refusal(congeal_command("register", *rounds, "--channel", "0,1", "-o", tmp_path / "c"))


def test_a_rejected_round_is_left_out_of_the_merged_file_with_a_warning(rounds, tmp_path):
    words = "register", *rounds, "--channel", "0,1,0", "--merge", "-o", tmp_path / "out"
    assert "lacks what was not aligned: r3.ome.tif" in congeal_command(*words).output
    assert len(tifffile.imread(tmp_path / "out/merged/merged.ome.tif")) == 4


def test_each_stage_position_is_registered_by_itself(tmp_path):
    drifts, sizes = [[(0, 0), *SHIFTS], [(0, 0), (1, 6.5)]], [(160, 128), (96, 112)]
    movies = [[stain(seed, shift, sizes[seed]) for shift in drifts[seed]] for seed in (0, 1)]
    path, out = write_positions(tmp_path / "in.ome.tif", [*movies, np.zeros((2, 64, 64), "u2")], "TYX"), tmp_path / "o"
    assert congeal_command("register", path, "-o", out).exit_code == 3
    records = records_of(out)
    assert [(each["series"], each["status"]) for each in records] == [
        *[(0, "ok")] * 3, *[(1, "ok")] * 2, *[(2, "rejected")] * 2
    ]  # fmt: skip
    assert shifts_in(records[:5])[:, :2] == pytest.approx(np.concatenate(drifts), abs=0.03)
    assert [each.name for each in ome_types.from_tiff(out / "images/in.ome.tif").images] == [f"Well {n}" for n in "012"]
    congeal_command("apply", out, path, "-o", tmp_path / "again")
    for folder in out, tmp_path / "again":
        for seed in 0, 1:
            assert gap(tifffile.imread(folder / "images/in.ome.tif", series=seed), movies[seed][0], 8) < 0.02
    (tmp_path / "spots.csv").write_text("series,frame,x,y\n1,1,10,10\n")
    congeal_command("apply", out, tmp_path / "spots.csv", "-o", tmp_path / "moved.csv")
    moved = np.loadtxt(tmp_path / "moved.csv", delimiter=",", skiprows=1, encoding="utf-8-sig")
    assert moved[2:4] == pytest.approx([11, 16.5], abs=0.03)


def test_each_position_of_a_round_is_laid_on_the_same_position_of_the_reference(tmp_path):
    first = write_positions(tmp_path / "a.ome.tif", [stain(0), stain(1)], "YX")
    second = write_positions(tmp_path / "b.ome.tif", [stain(seed, SHIFTS[seed]) for seed in (0, 1)], "YX")
    words = "register", first, second, "--transform", "translation", "--merge", "-o", tmp_path / "out"
    assert congeal_command(*words).exit_code == 0
    assert shifts_in(records_of(tmp_path / "out"))[:, :2] == pytest.approx(np.array(SHIFTS), abs=0.03)
    assert gap(tifffile.imread(tmp_path / "out/merged/merged.ome.tif", series=1), stain(1), 8) < 0.02


def test_apply_pairs_files_by_their_order_on_request(tmp_path):
    shifts = (0, 0), *SHIFTS
    save_all(tmp_path / "dapi", [stain(0, shift) for shift in shifts])
    other = save_all(tmp_path / "gfp", [stain(1, shift) for shift in shifts])
    for number in range(3):
        (other / f"{number}.png").rename(other / f"gfp_t{number + 9}.png")
    congeal_command("register", tmp_path / "dapi", "-o", tmp_path / "run")
    assert "--by-order" in congeal_command("apply", tmp_path / "run", other, "-o", tmp_path / "named").output
    words = "apply", tmp_path / "run", other, "--by-order", "--format", "tiff", "-o"
    assert congeal_command(*words, tmp_path / "out").exit_code == 0
    assert [gap(tifffile.imread(path), stain(1), 8) < 0.02 for path in tmp_path.glob("out/images/*")] == [True] * 3
    (other / "gfp_t10.png").unlink()
    assert "3" in refusal(congeal_command(*words, tmp_path / "short"))
