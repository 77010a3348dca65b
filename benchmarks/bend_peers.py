"""Other tools' non-rigid registration. Each writes the aligned images, and dense fields as `congeal apply` does."""

import argparse
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

Image = NDArray[np.float32]


def by_dis(reference: Image, frames: Image) -> Iterator[Image]:
    """OpenCV's DIS optical flow on normalised contrast, smoothed. A movie is laid on the mean of its first frames."""
    movie, solver = len(frames) > 1, cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def contrast(image: Image) -> NDArray[np.uint8]:
        detail = cv2.GaussianBlur(image, (0, 0), 1) - cv2.GaussianBlur(image, (0, 0), 8)
        return (
            (128 + 45 * detail / np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 12) + 1e-3)).clip(0, 255).astype(np.uint8)
        )

    def flow(target: NDArray[np.uint8], frame: Image) -> Image:
        return np.moveaxis(
            cv2.GaussianBlur(solver.calc(target, contrast(frame), None), (0, 0), 10 if movie else 4), 2, 0
        )

    target = contrast(reference)
    if movie:
        target = contrast(np.mean([moved(frame, flow(target, frame)) for frame in frames[:30]], axis=0))
    return (flow(target, frame) for frame in frames)


def by_elastix(reference: Image, frames: Image) -> Iterator[Image]:
    """Its default B-spline parameters, with control points 32 pixels apart."""
    import itk

    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("bspline", 4, 32.0))
    for frame in frames:
        fixed, moving = itk.image_from_array(reference), itk.image_from_array(frame)
        _, found = itk.elastix_registration_method(fixed, moving, parameter_object=parameters)
        yield np.moveaxis(itk.array_from_image(itk.transformix_deformation_field(moving, found)), 2, 0)


def by_normcorre(reference: Image, frames: Image) -> Iterator[Image]:
    """Piecewise rigid, in patches of 64 pixels, on the template of its rigid pass. It needs JAX older than 0.9."""
    from jnormcorre.motion_correction import MotionCorrect, register_frames_to_template_pwrigid

    template = MotionCorrect(frames, (12, 12)).motion_correct()[0].template
    for batch in np.array_split(frames, max(len(frames) // 50, 1)):
        _, shifts = register_frames_to_template_pwrigid(batch, template, 48, 48, 16, 16, (12, 12), 10, 5, 0.0)
        side = round(np.sqrt(shifts.shape[1]))  # The frames are square.
        for patches in np.array(shifts, np.float32).reshape(-1, side, side, 2):
            yield -np.moveaxis(cv2.resize(patches, reference.shape, interpolation=cv2.INTER_CUBIC), 2, 0)[::-1]


def moved(image: Image, field: Image) -> Image:
    return cv2.remap(image, *(field + np.indices(image.shape, np.float32)[::-1]), cv2.INTER_CUBIC)


PEERS = {"DIS": by_dis, "elastix": by_elastix, "jnormcorre": by_normcorre}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("paths", type=Path, nargs="+", help="a reference and a moving TIFF, or one TIFF stack")
    parser.add_argument("-o", type=Path, required=True)
    args = parser.parse_args()
    last, out = args.paths[-1], args.o.absolute()
    images = [tifffile.imread(path).astype(np.float32) for path in args.paths]
    reference, frames = (images[0][0], images[0]) if len(images) == 1 else (images[0], images[1][None])
    (fields := out / "displacements" / last.name).mkdir(parents=True)
    with chdir(out):  # elastix leaves files in the working folder.
        for index, field in enumerate(PEERS[args.peer](reference.copy(), frames.copy())):
            tifffile.imwrite(fields / f"{index}.tif", field := np.ascontiguousarray(field, np.float32))
            frames[index] = moved(frames[index], field)
    tifffile.imwrite(out / last.name, frames.clip(0).astype(np.uint16))


if __name__ == "__main__":
    main()
