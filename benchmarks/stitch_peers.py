"""Other stitchers given the stage's positions. They write records as congeal does."""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.measuring import Matrix


def m2stitch(tiles: list[np.ndarray], stage: Matrix, out: Path) -> Matrix:
    """It finds positions, and draws no mosaic. Its correlation needs tiles whose mean is 0."""
    import m2stitch

    columns, rows = (np.unique(each, return_inverse=True)[1] for each in stage.T)
    table, _ = m2stitch.stitch_images(tiles - np.mean(tiles, axis=0), rows, columns, row_col_transpose=False)
    return table[["x_pos", "y_pos"]].to_numpy(float)


def multiview_stitcher(tiles: list[np.ndarray], stage: Matrix, out: Path) -> Matrix:
    from multiview_stitcher import fusion, msi_utils, registration, spatial_image_utils

    views = [
        msi_utils.get_msim_from_sim(
            spatial_image_utils.get_sim_from_array(
                tile, dims=["y", "x"], translation={"y": y, "x": x}, transform_key="stage"
            ),
            scale_factors=[],
        )
        for tile, (x, y) in zip(tiles, stage, strict=True)
    ]
    moves = registration.register(views, reg_channel_index=0, transform_key="stage", new_transform_key="found")
    fused = fusion.fuse([msi_utils.get_sim_from_msim(each) for each in views], transform_key="found")
    tifffile.imwrite(out / "mosaic.tif", np.squeeze(fused.data.compute()))
    return stage + np.array([np.squeeze(each.data)[1::-1, 2] for each in moves])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = {each.__name__: each for each in (m2stitch, multiview_stitcher)}
    parser.add_argument("peer", choices=peers)
    parser.add_argument("folder", type=Path, help="of tiles, beside a table of the same name with file, x and y")
    parser.add_argument("-o", dest="out", type=Path, required=True)
    arguments = parser.parse_args()
    rows = list(csv.DictReader(arguments.folder.with_suffix(".csv").read_text().splitlines()))
    tiles = [tifffile.imread(arguments.folder / row["file"]) for row in rows]
    arguments.out.mkdir()
    places = peers[arguments.peer](
        tiles, np.array([[float(row[axis]) for axis in "xy"] for row in rows]), arguments.out
    )
    records = (
        {"file": row["file"], "status": "ok", "matrix": [[1, 0, x], [0, 1, y], [0, 0, 1]]}
        for row, (x, y) in zip(rows, places.tolist(), strict=True)
    )
    (arguments.out / "transforms.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))


if __name__ == "__main__":
    main()
