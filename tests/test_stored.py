"""What a release stored opens in every later one. The samples are frozen: `frozen.py` says how they were made."""

import json
import os
import shutil
from functools import cache

import nibabel
import numpy as np
import pytest
import tifffile
from drawn import LANDMARKS, congeal_command, move, parts, records_of, refusal, save_all
from frozen import (
    BENT_RUN,
    CANVAS_RUN,
    MODELS,
    MODIFIED,
    RUNS,
    STITCH_RUN,
    TILT_RUN,
    VOLUME_RUN,
    anomalies,
    answers,
    copy_anomalies,
    model_name,
)
from PIL import Image

import congeal
from congeal.collection.features import dino
from congeal.io.models import read_model, write_model

CORNERS = np.array([[0, 0], [95, 0], [95, 95], [0, 95]])


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_model_gives_the_pose_that_it_gave(samples, version, fast):
    aligner, (images, poses) = congeal.load(samples / f"model-{version}.safetensors"), parts(3, seed=11)
    for image in images if version == 3 else ():  # That one holds the marks of a camera with black bars.
        image[:14] = image[-14:] = 0
    then = json.loads((samples / f"model-{version}.json").read_text())["fast" if fast else "careful"]
    for image, pose, matrix in zip(images, poses, then, strict=True):
        now = aligner.align(image, fast=fast).transform.matrix
        np.testing.assert_allclose(move(now @ pose, LANDMARKS), move(matrix @ pose, LANDMARKS), atol=0.5)


@pytest.fixture
def full_precision(monkeypatch, dinov2):
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)
    monkeypatch.setattr(dino, "_backbone", cache(dino._backbone.__wrapped__))


@pytest.mark.parametrize("kind", MODELS)
def test_each_kind_of_stored_model_gives_its_answers_also_when_saved_again(samples, kind, tmp_path, request):
    if kind == "tokens":  # It was frozen in float32. In bfloat16, a bend beyond the subject differs by 3 pixels.
        request.getfixturevalue("full_precision")
    if MODELS[kind][2].get("features") == "dinov2":
        request.getfixturevalue("dinov2")
    congeal.load(samples / f"{model_name(kind)}.safetensors").save(tmp_path / "again")
    for path in samples / f"{model_name(kind)}.safetensors", tmp_path / "again":
        aligner, stored = congeal.load(path), json.loads((samples / f"{model_name(kind)}.json").read_text())
        outline = np.array([[0.25, 0.25], [0.75, 0.25], [0.5, 0.75]]) * aligner.size
        for mode, expected in stored.items():
            for now, then in zip(answers(aligner, kind, mode == "fast"), expected, strict=True):
                np.testing.assert_allclose(
                    now.pop("points", 0), then.pop("points", 0), atol=2 if kind == "tokens" else 0.3
                )
                assert now == then | {"score": pytest.approx(then["score"], abs=0.03), "matrix": now["matrix"]}
                if then["matrix"] is not None:
                    gap = move(now["matrix"] @ np.linalg.inv(then["matrix"]), outline) - outline
                    assert np.abs(gap).max() < (
                        2 if kind in ("parts", "tokens") else 0.5
                    )  # DINOv2 may run in bfloat16.


@pytest.mark.usefixtures("dinov2")
@pytest.mark.parametrize("name", ["model-5-dinov2", "model-7-shades"])
def test_a_stored_inspector_gives_its_anomalies(samples, name):
    then = json.loads((samples / f"{name}.json").read_text())
    assert anomalies(congeal.Inspector.load(samples / f"{name}.safetensors")) == pytest.approx(then, rel=0.05)


def test_a_stored_inspector_of_several_parts_gives_its_anomalies(samples):
    then = json.loads((samples / "model-7-part.json").read_text())
    assert copy_anomalies(congeal.Inspector.load(samples / "model-7-part.safetensors")) == pytest.approx(then, rel=0.05)


def test_the_model_of_a_stored_inspection_gives_its_records(samples, tmp_path):
    stored = samples / "output-1-inspect"
    congeal_command("inspect", samples / "inputs/faulty", "--model", stored / "model.safetensors", "-o", tmp_path)
    assert_same_records(tmp_path, stored)


def test_the_weights_of_a_module_keep_their_names(samples):
    """They are in the checkpoint of any network that has the module in front."""
    names = json.loads((samples / "module-weights.json").read_text())
    assert congeal.load(samples / "model-2-groups.safetensors").module().state_dict().keys() == set(names)


@pytest.fixture
def stored_runs(samples, tmp_path, monkeypatch):
    """The stored output folders, in the working folder, as if they had been made there."""
    for folder in samples / "inputs", *samples.glob("output-1-*"), *samples.glob("output-[23]*"):
        shutil.copytree(folder, tmp_path / folder.name)
    for path in (tmp_path / "inputs").rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))
    for path in tmp_path.glob("*/run.json"):
        run = json.loads(path.read_text())
        for name, value in run["settings"].items():
            if isinstance(value, str) and value.startswith("inputs/"):
                run["settings"][name] = str((tmp_path / value).resolve())
        path.write_text(json.dumps(run))
    monkeypatch.chdir(tmp_path)


def assert_same_records(out, stored):
    for now, then in zip(records_of(out), records_of(stored), strict=True):
        assert now.keys() >= then.keys()
        for key in then.keys() - {"matrix", "best_guess", "score", "regions", "reason", "note"}:
            assert now[key] == pytest.approx(then[key], abs=0.01, rel=0.05 if key == "anomaly" else None), key
        if "matrix" in then:
            np.testing.assert_allclose(move(now["matrix"], CORNERS), move(then["matrix"], CORNERS), atol=0.1)
        for ours, theirs in zip(now.get("regions", []), then.get("regions", []), strict=True):
            assert ours.keys() >= theirs.keys()
            np.testing.assert_allclose(ours["box"], theirs["box"], atol=3)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and ".congeal" not in path.parts}


@pytest.mark.usefixtures("stored_runs")
@pytest.mark.parametrize("options", [(), ("--overwrite",)], ids=["resumed", "repeated"])
@pytest.mark.parametrize("name", RUNS)
def test_the_command_of_a_stored_output_folder_gives_its_records_and_files(samples, tmp_path, name, options):
    out, stored = tmp_path / f"output-1-{name}", samples / f"output-1-{name}"
    result = congeal_command(*RUNS[name].split(), "-o", out, *options)
    assert result.exit_code == (0 if name == "compare" else 3), result.output
    assert_same_records(out, stored)
    assert files_in(out) == files_in(stored)
    for table in stored.glob("*.csv"):
        now, then = (path.read_text("utf-8-sig").splitlines()[0].split(",") for path in (out / table.name, table))
        assert now[: len(then)] == then


@pytest.mark.usefixtures("stored_runs")
@pytest.mark.parametrize(
    ("name", "moved"),
    [("pairs", "frames/1.png"), ("frames", "frames/1.png"), ("stack", "stack.tif"), ("compare", "scratched/0.png")],
)
def test_each_kind_of_stored_output_folder_can_be_applied(tmp_path, name, moved):
    congeal_command("apply", f"output-1-{name}", f"inputs/{moved}", "-o", "out")
    then = [each for each in records_of(tmp_path / f"output-1-{name}") if moved.endswith(each["file"])]
    assert [each.get("matrix") for each in records_of(tmp_path / "out")] == [each.get("matrix") for each in then]


@pytest.mark.usefixtures("stored_runs")
@pytest.mark.parametrize(
    ("name", "words"), [("2", BENT_RUN), ("2-volumes", VOLUME_RUN), ("3", CANVAS_RUN), ("3-tilt", TILT_RUN)]
)
def test_a_stored_run_of_a_later_format_is_resumed_without_writing_its_images_again(samples, tmp_path, name, words):
    out = tmp_path / f"output-{name}"
    written = {path: path.stat().st_mtime_ns for path in out.glob("images/*")}
    assert congeal_command(*words.split(), "-o", out).exit_code == 0
    for now, then in zip(records_of(out), records_of(samples / f"output-{name}"), strict=True):
        assert then.items() <= now.items() and now.keys() - then.keys() <= {"volume_matrix"}
    assert written and written == {path: path.stat().st_mtime_ns for path in out.glob("images/*")}


@pytest.mark.usefixtures("stored_runs")
def test_a_stored_mosaic_is_resumed_and_applied(samples, tmp_path):
    out, name = tmp_path / "output-3-stitch", "mosaic.ome.tif"
    written = (out / name).stat().st_mtime_ns
    assert congeal_command(*STITCH_RUN.split(), "-o", out).exit_code == 0
    assert records_of(out) == records_of(samples / out.name) and (out / name).stat().st_mtime_ns == written
    assert congeal_command("apply", out, "inputs/tiles", "-o", "again").exit_code == 0
    assert np.abs(tifffile.imread(f"again/{name}").astype(int) - tifffile.imread(out / name)).max() <= 1


def test_a_stored_output_folder_can_be_applied(samples, tmp_path):
    run, folder = samples / "output-1", save_all(tmp_path / "in", parts(3, seed=11)[0])
    assert congeal_command("apply", run, folder, "-o", tmp_path / "out").exit_code == 0
    assert [each["matrix"] for each in records_of(tmp_path / "out")] == [each["matrix"] for each in records_of(run)]


@pytest.mark.parametrize("name", ["output-2", "output-3"])
def test_a_stored_field_moves_an_image_as_it_did(samples, tmp_path, name):
    assert congeal_command("apply", samples / name, samples / "inputs/bent/1.png", "-o", tmp_path).exit_code == 0
    now, then = (np.array(Image.open(out / "images/1.png"), int) for out in (tmp_path, samples / name))
    assert np.abs(now - then).mean() < 0.05


def test_stored_positions_and_shifts_along_z_move_a_stack_as_they_did(samples, tmp_path):
    run, name = samples / "output-2-volumes", "positions.ome.tif"
    assert congeal_command("apply", run, samples / "inputs" / name, "-o", tmp_path).exit_code == 0
    for series in 0, 1:
        now, then = (tifffile.imread(out / "images" / name, series=series).astype(int) for out in (tmp_path, run))
        assert np.abs(now - then).mean() < 0.05


def test_a_stored_tilt_moves_a_scan_as_it_did(samples, tmp_path):
    run = samples / "output-3-tilt"
    assert congeal_command("apply", run, samples / "inputs/scans/1.nii.gz", "-o", tmp_path).exit_code == 0
    now, then = (nibabel.load(out / "images/1.nii.gz") for out in (tmp_path, run))
    assert np.abs(now.get_fdata() - then.get_fdata()).mean() < 0.05 and np.allclose(now.affine, then.affine)


def test_a_stored_journal_tells_overwrite_what_to_remove(samples, tmp_path):
    out, folder = shutil.copytree(samples / "output-1", tmp_path / "out"), save_all(tmp_path / "in", parts(1)[0])
    congeal_command("align", folder, "--model", samples / "model-2.safetensors", "-o", out, "--overwrite")
    assert [path.name for path in (out / "images").iterdir()] == ["0.png"]


def test_a_newer_output_folder_is_refused(samples, tmp_path):
    run = shutil.copytree(samples / "output-1", tmp_path / "run")
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"format": 4}))
    assert "upgrade congeal" in refusal(congeal_command("apply", run, run / "images", "-o", tmp_path / "out"))


def test_a_model_of_an_unknown_method_is_refused(samples, tmp_path):
    settings, arrays = read_model(samples / "model-2.safetensors")
    settings["groups"][0]["estimator"] = "from the future"
    write_model(tmp_path / "model", settings, arrays)
    with pytest.raises(congeal.InputError, match=r"from the future.*upgrade congeal"):
        congeal.load(tmp_path / "model")
