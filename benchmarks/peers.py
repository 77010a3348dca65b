"""Other libraries' recipes behind one command line, so that each is timed as a whole process, as congeal is.

Each reads the inputs, estimates, warps, and writes images and records.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

Image = NDArray[np.float32]
Matrix = NDArray[np.float64]
Estimator = Callable[[Image], Matrix]
"""From a moving image to the matrix that lays it on the reference. Raises when it finds none."""

_ECC = {"translation": cv2.MOTION_TRANSLATION, "affine": cv2.MOTION_AFFINE, "homography": cv2.MOTION_HOMOGRAPHY}


def opencv(reference: Image, family: str) -> Estimator:
    """SIFT on equalised contrast with a robust fit, or phase correlation for a shift; then ECC."""

    def features(image: Image) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        levels = cv2.createCLAHE(4).apply(cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))
        points, descriptors = cv2.SIFT.create(4000).detectAndCompute(levels, None)
        return cv2.KeyPoint.convert(points), descriptors

    def shift(moving: Image) -> Matrix:
        (x, y), _ = cv2.phaseCorrelate(cv2.medianBlur(reference, 3), cv2.medianBlur(moving, 3))
        return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])

    def matched(moving: Image) -> Matrix:
        points, descriptors = features(moving)
        nearest = cv2.BFMatcher().knnMatch(known[1], descriptors, 2)
        here, there = np.array([(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.8 * b.distance]).T
        fit = cv2.findHomography if family == "homography" else cv2.estimateAffine2D
        matrix, inliers = fit(known[0][here], points[there], method=cv2.USAC_MAGSAC)
        if inliers.sum() < 8:
            raise ValueError("too few matches")
        return np.vstack([matrix, [0, 0, 1]])[:3]

    def estimate(moving: Image) -> Matrix:
        start = (shift if family == "translation" else matched)(moving).astype(np.float32)
        pair = (cv2.medianBlur(image, 3) for image in (reference, moving))
        start = start if family == "homography" else start[:2]
        _, found = cv2.findTransformECC(*pair, start, _ECC[family], (3, 50, 1e-5))
        return np.linalg.inv(np.vstack([found, [0, 0, 1]])[:3])

    known = None if family == "translation" else features(reference)
    return estimate


def scikit_image(reference: Image, family: str) -> Estimator:
    """SIFT with RANSAC, or upsampled cross-correlation for a shift."""
    from skimage import feature, measure, registration, transform

    def features(image: Image) -> feature.SIFT:
        sift = feature.SIFT(upsampling=1)
        sift.detect_and_extract(image / image.max())
        return sift

    def estimate(moving: Image) -> Matrix:
        if family == "translation":
            y, x = registration.phase_cross_correlation(reference, moving, upsample_factor=50, normalization=None)[0]
            return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)
        seen = features(moving)
        there, here = feature.match_descriptors(seen.descriptors, known.descriptors, max_ratio=0.8).T
        kind = transform.ProjectiveTransform if family == "homography" else transform.AffineTransform
        pairs = seen.positions[there, ::-1], known.positions[here, ::-1]
        if len(there) < 8:
            raise ValueError("too few matches")
        found, inliers = measure.ransac(pairs, kind, 4, 2, max_trials=500, rng=0)
        if not found or inliers.sum() < 8:
            raise ValueError("too few matches")
        return found.params

    known = None if family == "translation" else features(reference)
    return estimate


def pystackreg(reference: Image, family: str) -> Estimator:
    """TurboReg's pyramid. It has no homography, and needs images of one size."""
    from pystackreg import StackReg

    model = {"translation": StackReg.TRANSLATION, "rigid": StackReg.RIGID_BODY}.get(family, StackReg.AFFINE)

    def estimate(moving: Image) -> Matrix:
        padded = np.pad(moving, [(0, max(side, 0)) for side in np.subtract(reference.shape, moving.shape)], "edge")
        return np.linalg.inv(StackReg(model).register(reference, padded[: len(reference), : reference.shape[1]]))

    return estimate


PEERS = {"OpenCV": opencv, "scikit-image": scikit_image, "pystackreg": pystackreg}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("paths", type=Path, nargs="+", help="a reference and moving images, or one TIFF stack")
    parser.add_argument("-o", type=Path, required=True)
    parser.add_argument("--transform", choices=[*_ECC, "rigid"], default="homography", help="rigid: only pystackreg")
    parser.add_argument("--previous", action="store_true", help="register each frame to the one before it")
    args = parser.parse_args()
    args.o.mkdir(parents=True)
    stack = tifffile.imread(args.paths[0]) if len(args.paths) == 1 else None
    images = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in args.paths)
    reference = next(images) if stack is None else stack[0]
    estimate, records = PEERS[args.peer](reference.astype(np.float32), args.transform), []
    before = np.eye(3)
    for index, image in enumerate(images if stack is None else stack):
        name = args.paths[index + 1 if stack is None else 0].name
        try:
            matrix = before @ estimate(image.astype(np.float32))
        except (cv2.error, ValueError, RuntimeError, AttributeError, IndexError):
            records.append({"file": name, "status": "rejected"})
            continue
        records.append({"file": name, "status": "ok", "matrix": matrix.tolist()})
        if args.previous:
            before, estimate = matrix, PEERS[args.peer](image.astype(np.float32), args.transform)
        laid = cv2.warpPerspective(image, matrix, reference.shape[::-1], flags=cv2.INTER_CUBIC)
        if stack is None:
            cv2.imwrite(str(args.o / name), laid)
        else:
            stack[index] = laid
    if stack is not None:
        tifffile.imwrite(args.o / args.paths[0].name, stack)
    (args.o / "transforms.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


if __name__ == "__main__":
    main()
