"""`congeal.register` beside mutual information and SIFT, on pairs from different sensors. Each tool has one core."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import SimpleITK
from threadpoolctl import threadpool_limits

import congeal
from benchmarks.measuring import Matrix, print_row
from benchmarks.peers import opencv
from benchmarks.truths import sensor_pairs

RIGHT, WRONG = 2, 8  # Pixels beyond the error of the published matrix.

Tool = Callable[[np.ndarray, np.ndarray], Matrix | None]


def by_congeal(reference: np.ndarray, moving: np.ndarray) -> Matrix | None:
    result = congeal.register(reference, moving)
    return result.transform.matrix if result.ok else None


def by_sift(reference: np.ndarray, moving: np.ndarray) -> Matrix | None:
    first, second = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY).astype(np.float32) for each in (reference, moving))
    try:
        return opencv(first, "affine")(second)
    except (cv2.error, ValueError, AttributeError):
        return None


def by_mutual_information(reference: np.ndarray, moving: np.ndarray) -> Matrix | None:
    """An affine map from the images' centres, on three levels. It has no verdict."""
    first, second = (
        SimpleITK.GetImageFromArray(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY).astype(np.float32))
        for each in (reference, moving)
    )
    centred = SimpleITK.CenteredTransformInitializerFilter.GEOMETRY
    found = SimpleITK.AffineTransform(
        SimpleITK.CenteredTransformInitializer(first, second, SimpleITK.AffineTransform(2), centred)
    )
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.2, seed=1)
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(4.0, 0.02, 100)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([8, 4, 2])
    method.SetSmoothingSigmasPerLevel([4, 2, 1])
    method.SetInitialTransform(found, inPlace=True)
    try:
        method.Execute(first, second)
    except RuntimeError:
        return None
    origin, right, down = (np.array(found.TransformPoint(each)) for each in ((0, 0), (1, 0), (0, 1)))
    return np.linalg.inv(np.vstack([np.c_[right - origin, down - origin, origin], [0, 0, 1]]))


TOOLS: dict[str, Tool] = {
    "OpenCV's SIFT": by_sift,
    "SimpleITK's mutual information": by_mutual_information,
    "congeal": by_congeal,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="NAME-fixed.jpg, NAME-moving.jpg and landmarks.json")
    folder = parser.parse_args().folder
    cv2.setNumThreads(1)
    threadpool_limits(1)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    print_row(["Pairs", "Tool", "Right", "Wrong", "Median time of an answer", "Of a rejection"], heading=True)
    for turned in False, True:
        pairs = list(sensor_pairs(folder, turned=turned))
        for name, tool in TOOLS.items():
            errors, seconds = np.zeros((2, len(pairs)))
            for index, (pair, floor) in enumerate(pairs):
                begun = time.process_time()
                errors[index] = pair.error(tool(pair.reference, pair.moving)) - floor
                seconds[index] = time.process_time() - begun
            given = np.isfinite(errors)
            times = (f"{np.median(seconds[each]):.2f} s" if each.any() else "" for each in (given, ~given))
            counts = (errors < RIGHT).sum(), (errors[given] > WRONG).sum()
            print_row([f"{len(pairs)}{', turned' * turned}", name, *counts, *times])


if __name__ == "__main__":
    main()
