"""How the frozen samples were made. `python tests/frozen.py FOLDER` makes those that FOLDER lacks.

Run it with the release that is to be frozen. A sample that has been committed is never written again.
"""

import json
import os
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import tifffile
from bent import bent_copies, bent_pair
from drawn import clouds, congeal_command, hook, parts, save_all, tee
from drawn_collections import facing_both_ways, fixed_camera_frames, left_end, plates, trucks_in_clutter
from faulty import drilled, empty, hooks, pebbles
from solids import motion, solid, write_nifti
from specimens import DRIFTS, time_lapse, write_positions
from tiled import grid_places, tiles_at
from trays import part_picture, scattered, tray

import congeal

MODIFIED = 1_700_000_000  # Of every input, since the journal knows an input by its size and time.
PROBES = [[50, 50], [80, 55], [60, 80]]
BENT_RUN = "register inputs/bent/0.png inputs/bent/1.png --transform nonrigid"
VOLUME_RUN = "register inputs/positions.ome.tif --z-drift"
TILT_RUN = "register inputs/scans/0.nii.gz inputs/scans/1.nii.gz --transform rigid"
STITCH_RUN = "stitch inputs/tiles"
CANVAS_RUN = "register inputs/bent/0.png inputs/bent/1.png --transform nonrigid --canvas union --max-angle 30"


def on_datum():
    (reference,), (pose,) = plates(1)
    return {"transform": "rigid", "reference": reference, "datum": left_end(pose)}


# For each kind of model: `count` images drawn from a seed, how many to fit on, and the settings.
MODELS = {
    "dinov2": (lambda count, seed: parts(count, seed)[0], 8, {"features": "dinov2"}),
    "parts": (lambda count, seed: trucks_in_clutter(count, seed)[0], 6, {"features": "dinov2"}),
    "fixed-camera": (lambda count, seed: fixed_camera_frames(count, seed)[0], 12, {"fixed_camera": True}),
    "groups": (
        lambda count, seed: facing_both_ways(count, seed)[0] + parts(count, seed, shape=tee)[0],
        9,
        {"groups": 2, "flips": True},
    ),
    "exact": (lambda count, seed: plates(count, seed)[0], 5, {"transform": "rigid"}),
    "plain": (lambda count, seed: parts(count, seed)[0], 6, {"features": "gradients"}),
    "datum": (lambda count, seed: plates(count, seed, slide=3)[0], 5, on_datum()),
    "pixels": (lambda count, seed: bent_copies(count, seed)[0], 5, {"transform": "nonrigid", "features": "gradients"}),
    "tokens": (
        lambda count, seed: trucks_in_clutter(count, seed)[0],
        6,
        {"transform": "nonrigid", "features": "dinov2"},
    ),
    "rate": (
        lambda count, seed: parts(count, seed, (40, 40), angles=(-20, 20), zooms=(0.3, 0.4))[0],
        40,
        {"method": "rate"},
    ),
    "upright": (
        lambda count, seed: parts(count, seed, (48, 48), angles=(-180, 180) if seed else (0, 0), zooms=(0.3, 0.35))[0],
        40,
        {"method": "rate", "max_angle": 180},
    ),
}
MODELS["polar"] = MODELS["upright"]
MODELS["head"] = (MODELS["upright"][0], 12, MODELS["upright"][2] | {"features": "dinov2"})

# Each is run in the samples' folder. `output-1` itself is of `align`.
RUNS = {
    "pairs": "register inputs/frames/0.png inputs/frames --canvas union --valid-masks",
    "frames": "register inputs/frames --rejected interpolate",
    "stack": "register inputs/stack.tif",
    "compare": "compare inputs/frames/0.png inputs/scratched/0.png --pixel-size 0.2mm",
    "apply": "apply output-1-frames inputs/frames --labels",
    "apply-from": "apply output-1-frames inputs/scratched/0.png --from 0.png",
    "inspect": "inspect inputs/faulty --good inputs/good --features gradients --resolution 112",
    "find": "find inputs/part/0.png inputs/frames",
}


def model_name(kind):
    versions = {"exact": 4, "datum": 4, "pixels": 6, "tokens": 6, "upright": 6, "plain": 7, "polar": 7, "head": 7}
    return f"model-{versions.get(kind, 2)}-{kind}"


def answers(aligner, kind, fast):
    """What a model says of three new images, or of three of each group."""
    results = [aligner.align(image, fast=fast) for image in MODELS[kind][0](3, 11)]
    return [
        {"code": each.code, "group": each.group, "mirrored": each.mirrored, "score": round(each.score, 4)}
        | {"matrix": each.transform.matrix.round(6).tolist() if each.ok else None}
        | (
            {"points": each.transform.apply(PROBES).round(3).tolist()}
            if isinstance(each.transform if each.ok else None, congeal.Deformation)
            else {}
        )
        for each in results
    ]


def anomalies(inspector):
    """What an inspector says of two good pebbles and two cracked ones."""
    return [inspector.inspect(image).anomaly for image in pebbles(2, 11)[0] + pebbles(2, 11, cracked=True)[0]]


def copy_anomalies(inspector):
    """What an inspector says of a tray with a drilled hook and two good ones."""
    scene = tray(list(zip([drilled, hook, hook], scattered(3, 5), strict=True)), seed=5)
    return sorted(each.anomaly for each in inspector.inspect_copies(scene))


def _draw_inputs(folder):
    scene = clouds(0, (140, 140), 2)
    frames = [scene[y : y + 96, x : x + 96] for x, y in ((10, 10), (14, 7), (21, 16))]
    frames.insert(2, clouds(1, (96, 96), 2))
    save_all(folder / "frames", frames)
    tifffile.imwrite(folder / "stack.tif", np.stack(frames), photometric="minisblack")
    scratched = frames[1].copy()
    scratched[40:44, 30:60] = 0
    save_all(folder / "scratched", [scratched])


def _freeze():
    if not Path("inputs").exists():
        _draw_inputs(Path("inputs"))
    if not Path("inputs/part").exists():
        save_all(Path("inputs/part"), [clouds(0, (140, 140), 2)[30:90, 35:95]])
    if not Path("inputs/good").exists():
        save_all(Path("inputs/good"), hooks(5)[0])
        save_all(Path("inputs/faulty"), [hooks(1, 2, drilled)[0][0], empty()])
    if not Path("inputs/bent").exists():
        save_all(Path("inputs/bent"), bent_pair()[:2])
    if not Path("inputs/tiles").exists():
        save_all(Path("inputs/tiles"), tiles_at(grid_places(2, 1)))
    if not (scans := Path("inputs/scans")).exists():
        scans.mkdir()
        for number, pose in enumerate([motion(), motion((8, -5, 20), (1, 0, -1))]):
            voxels = (solid(pose, (32, 32, 26), noise=0) // 256).astype(np.uint8)
            write_nifti(scans / f"{number}.nii.gz", voxels, np.diag([-0.5, 0.5, 0.5, 1]))
    if not Path("inputs/positions.ome.tif").exists():
        stacks = [time_lapse(sign * DRIFTS[:2])[:, 2:8, :48, :48] for sign in (1, -1)]
        write_positions("inputs/positions.ome.tif", [(each // 32).astype(np.uint8) for each in stacks], "TZYX")
    for path in Path("inputs").rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))
    runs = {f"1-{name}": words for name, words in RUNS.items()} | {
        "2": BENT_RUN,
        "2-volumes": VOLUME_RUN,
        "3": CANVAS_RUN,
        "3-stitch": STITCH_RUN,
        "3-tilt": TILT_RUN,
    }
    for name, words in runs.items():
        if not (out := Path(f"output-{name}")).exists():
            print(congeal_command(*words.split(), "-o", out).stdout)
            run = out / "run.json"
            run.write_text(run.read_text().replace(f"{Path.cwd().as_posix()}/", ""))
    for kind, (images, count, settings) in MODELS.items():
        if not (path := Path(f"{model_name(kind)}.safetensors")).exists():
            congeal.fit(images(count, 0), **settings).save(path)
            modes = ["careful"] if kind == "datum" else ["careful", "fast"]
            stored = {mode: answers(congeal.load(path), kind, mode == "fast") for mode in modes}
            path.with_suffix(".json").write_text(json.dumps(stored) + "\n")
    for name, features in ("model-5-dinov2", "dinov2"), ("model-7-shades", "gradients"):
        if not (path := Path(f"{name}.safetensors")).exists():
            congeal.Inspector.fit(pebbles(4)[0], resolution=112, features=features).save(path)
            path.with_suffix(".json").write_text(json.dumps(anomalies(congeal.Inspector.load(path))) + "\n")
    if not (path := Path("model-7-part.safetensors")).exists():
        good = tray([(hook, pose) for pose in scattered(5)])
        congeal.Inspector.fit([good], part=part_picture(), resolution=112, features="gradients").save(path)
        path.with_suffix(".json").write_text(json.dumps(copy_anomalies(congeal.Inspector.load(path))) + "\n")
    if not (path := Path("module-weights.json")).exists():
        path.write_text(json.dumps(list(congeal.load("model-2-groups.safetensors").module().state_dict())) + "\n")


if __name__ == "__main__":
    with chdir(sys.argv[1]):
        _freeze()
