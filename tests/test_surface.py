"""Every name here is a promise: a release may add to these lists, and never take from them."""

import inspect
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
from drawn import clouds, parts, records_of, save_all

import congeal
import congeal.nn
from congeal.cli import app
from congeal.io.results.layout import write_records, write_regions
from congeal.io.results.records import Record


def test_the_public_names():
    assert set(congeal.__all__) == {
        "Aligner", "Alignment", "AlignmentError", "Comparison", "CongealError", "Deformation", "InputError",
        "Inspection", "Inspector", "Part", "Region", "Transform", "VolumeTransform", "__version__",
        "compare", "find", "fit", "load",
        "register", "stabilize", "Strain", "Copies", "Copy", "NearMiss", "Inspections", "Mosaic", "stitch",
    }  # fmt: skip
    assert set(congeal.nn.__all__) == {
        "AffineMatrix", "RateEncoder", "RecurrentAligner", "rate_loss", "BackboneEncoder", "STN", "ICSTN",
        "BilinearUnits", "ConcatenationUnits", "ContrastAssociationUnits", "Softmin", "SumPool", "BLN", "CAN", "CTN",
        "MultiplicativeUpdate", "clamp_nonnegative", "reparametrize_nonnegative",
    }  # fmt: skip
    assert all(getattr(module, name) for module in (congeal, congeal.nn) for name in module.__all__)


def test_the_public_arguments():
    promised = {
        congeal.fit: "images transform features method fixed_camera flips groups reference mask datum size seed device "
        "max_angle stiffness progress",
        congeal.register: "reference moving transform channel mask moving_mask canvas interpolation fill "
        "max_shift max_angle min_score stiffness axes z_drift series progress max_error planar voxel_size",
        congeal.stabilize: "frames transform reference_frame channel mask canvas interpolation fill reference "
        "max_shift max_angle min_score stiffness axes z_drift progress smooth frame_rate series moving_mask "
        "max_error max_step planar voxel_size",
        congeal.compare: "before after transform sensitivity mask pixel_size aligner min_area max_shift max_angle "
        "stiffness progress max_error",
        congeal.find: "part scene transform mask max_angle min_score interpolation fill max_error expect pixel_size",
        congeal.stitch: "tiles positions transform channel flatten axes interpolation fill max_error progress",
        congeal.Part: "image transform mask max_angle min_score max_error",
        congeal.Inspector.fit: "images all_good false_alarms transform features resolution mask max_angle seed device "
        "progress part",
        congeal.Inspector.inspect_copies: "self image expect false_alarms pixel_size",
        congeal.Inspector.load: "path device",
        congeal.Inspector.inspect: "self image false_alarms pixel_size",
        congeal.load: "path device",
        congeal.Aligner.align: "self image fast size interpolation fill max_angle min_score max_error",
        congeal.Alignment.warp: "self image axes interpolation",
        congeal.Transform.warp: "self image size interpolation fill",
        congeal.Transform.similarity: "angle zoom shift center",
    }
    for function, names in promised.items():
        assert list(inspect.signature(function).parameters) == names.split()


def test_the_attributes_of_results():
    promised = {
        congeal.Aligner: "align module save size",
        congeal.Alignment: "best_guess code displacement group image jacobian mirrored note ok reason remedy score "
        "save shift_z symmetry transform valid warp error_at error_map error_px reference_frame strain unmatched "
        "volume_matrix",
        congeal.Deformation: "angle apply inverse matrix sampling_grid shift warp zoom",
        congeal.Comparison: "alignment changed code compared error_px note ok reason regions remedy",
        congeal.Inspection: "alignment anomaly code error_px heat_map nearest note ok passed reason regions remedy",
        congeal.Inspector: "fit inspect inspect_copies left_out load promise save",
        congeal.Part: "size",
        congeal.NearMiss: "best_guess code position reason score turn",
        congeal.Region: "area box from_json growth id length outline real_area real_growth real_length score to_json",
        congeal.Transform: "angle apply identity inverse matrix resizing sampling_grid shift similarity "
        "translation warp zoom",
    }
    for kind, names in promised.items():
        present = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
        assert {name for name in present if not name.startswith("_")} == set(names.split())


def test_the_keys_of_records_and_the_columns_of_tables(tmp_path):
    keys = (
        "file status frame score input_size size matrix symmetry group mirrored before visit compared regions output "
        "code reason remedy best_guess note instance anomaly verdict nearest field series shift_z input_depth depth "
        "copies scene_verdict"
    )
    region = {"box": [1, 2, 3, 4], "area": 4, "length": 2.0, "score": 0.7, "outline": [[1, 2]], "id": 1, "growth": 4}
    region |= {"real_area": 1.0, "real_length": 1.0, "real_growth": 1.0}
    line = dict.fromkeys(keys.split(), "1") | {"status": "ok", "regions": [region]}
    line |= {"input_size": [8, 8], "size": [8, 8]} | dict.fromkeys(("matrix", "best_guess"), np.eye(3).tolist())
    write_records(tmp_path, [Record.from_json(line, tmp_path)])
    write_regions(tmp_path, "mm")
    assert records_of(tmp_path) == [line | {"position": [3.5, 3.5], "turn": 0}]
    columns = {
        "transforms.csv": "file,frame,status,score,angle,zoom,shift_x,shift_y,mirrored,group,code,reason,remedy,note,"
        "instance,verdict,anomaly,series,shift_z,error_px,position_x,position_y,turn,real_x,real_y,copies,scene_verdict"
        ",tilt",
        "regions.csv": "file,visit,id,score,x0,y0,x1,y1,area,length,growth,real_area,real_length,real_growth,unit",
    }
    assert {name: (tmp_path / name).read_text("utf-8-sig").splitlines()[0] for name in columns} == columns


def test_the_signatures_in_nn():
    promised = {
        "AffineMatrix": "order=RST isotropic=False",
        "AffineMatrix.draw": "count generator angle=0.2617993877991494 zoom=0.1 shift=0.2 skew=0.1",
        "AffineMatrix.forward": "parameters",
        "AffineMatrix.from_codes": "codes",
        "BackboneEncoder": "backbone features matrix=None",
        "BackboneEncoder.decode": "features",
        "BackboneEncoder.forward": "images",
        "BackboneEncoder.from_pretrained": "name=google/vit-base-patch16-224 matrix=None",
        "BilinearUnits": "a_features b_features units rank_one=False",
        "BilinearUnits.forward": "a b",
        "BLN": "features outputs units=1200",
        "CAN": "features outputs units=1200",
        "CTN": "features outputs units=1200",
        "ConcatenationUnits.forward": "a b",
        "ContrastAssociationUnits": "a_features b_features units rank_one=False",
        "ContrastAssociationUnits.forward": "a b",
        "ICSTN": "localiser features rounds=4",
        "ICSTN.poses": "images",
        "MultiplicativeUpdate": "params lr=0.005 eps=1e-20 floor=1e-12",
        "MultiplicativeUpdate.step": "closure=None",
        "RateEncoder": "size channels=3 matrix=None width=16 batch_norm=False direction=False",
        "RateEncoder.decode": "codes",
        "RateEncoder.encode": "images",
        "RateEncoder.forward": "images",
        "RecurrentAligner": "encoder rounds=2",
        "RecurrentAligner.forward": "images",
        "RecurrentAligner.poses": "images",
        "STN": "localiser features",
        "STN.forward": "images",
        "STN.poses": "images",
        "Softmin": "dim=-1",
        "SumPool": "group",
        "SumPool.forward": "units",
        "clamp_nonnegative": "units",
        "rate_loss": "encoder images transforms",
        "reparametrize_nonnegative": "units function=softplus",
    }

    def signature(name):
        parameters = inspect.signature(attrgetter(name)(congeal.nn)).parameters.values()
        words = (each.name if each.default is each.empty else f"{each.name}={each.default}" for each in parameters)
        return " ".join(word for word in words if word != "self")

    assert {name: signature(name) for name in promised} == promised


def test_the_commands_and_their_options():
    written = "--format --interpolation --fill --valid-masks --overwrite --out --workers --scheduler --strip-metadata"
    written += " --keep-location"
    learned = "--transform --features --method --fixed-camera --flips --groups --reference --mask --size --seed"
    learned, limits = f"{learned} --max-angle --datum --stiffness", "--max-shift --max-angle"
    promised = {
        "demo": "--out --overwrite",
        "fit": f"{learned} --device --out --overwrite --workers",
        "align": f"{learned} --device {written} --model --fast --transforms-only --min-score --max-error",
        "register": f"{written} --transform --mask --moving-mask --channel --reference-frame --rejected --canvas "
        f"--reference {limits} --min-score --stiffness --axes --z-drift --merge --smooth --transforms-only "
        "--frame-rate --max-error --max-step --planar",
        "compare": f"{written} --transform --mask --sensitivity --pixel-size --model --fail-on-change "
        f"{limits} --min-area --stiffness --max-error",
        "find": f"{written} --transform --mask --max-angle --min-score --transforms-only --max-error --expect "
        "--pixel-size",
        "inspect": f"{written} --good --model --false-alarms --fail-on-defect --pixel-size --resolution --mask "
        "--transform --features --max-angle --seed --device --part --expect",
        "apply": f"{written} --inverse --labels --from --displacements --by-order --axes --strain --export",
        "stitch": "--out --positions --transform --channel --flatten --axes --max-error --transforms-only --format "
        "--interpolation --fill --strip-metadata --keep-location --workers --scheduler --overwrite",
        "export": "--out --channels --images --overwrite",
    }
    manual = (Path(__file__).parents[1] / "docs/command-line.md").read_text("utf-8")
    for name, command in app.commands.items():
        options = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert options == set(promised.pop(name).split())
        assert [option for option in options if option not in manual] == []
    assert not promised


def heavy_imports(*words):
    command = [sys.executable, "-X", "importtime", "-m", "congeal", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split("|")[-1].strip() for line in lines} & {"numpy", "cv2", "torch", "transformers"}


def test_help_imports_nothing_heavy():
    assert heavy_imports("--help") == heavy_imports("align", "--help") == set()


def test_an_easy_register_apply_and_compare_need_no_pytorch(tmp_path):
    scene = clouds(0, (200, 200))
    first, second = sorted(save_all(tmp_path / "in", [scene[:160, :160], scene[9:169, 5:165]]).iterdir())
    assert heavy_imports("register", first, second, "-o", tmp_path / "run") == {"numpy", "cv2"}
    assert heavy_imports("apply", tmp_path / "run", second, "-o", tmp_path / "applied") == {"numpy", "cv2"}
    assert heavy_imports("compare", first, second, "-o", tmp_path / "compared") == {"numpy", "cv2"}


def test_aligning_by_gradients_and_finding_need_no_pytorch(tmp_path):
    folder, model = save_all(tmp_path / "in", parts(6)[0]), tmp_path / "run/model.safetensors"
    assert heavy_imports("align", folder, "-o", tmp_path / "run") == {"numpy", "cv2"}
    assert heavy_imports("align", folder, "--model", model, "--fast", "-o", tmp_path / "fast") == {"numpy", "cv2"}
    assert heavy_imports("find", model, folder, "--transform", "similarity", "-o", tmp_path / "f") == {"numpy", "cv2"}
