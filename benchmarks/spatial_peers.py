"""Rigid registration by SimpleITK and by elastix, with mutual information. They write a record as congeal does."""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

Backward = Callable[[Sequence[float]], Sequence[float]]


def simple_itk(reference: str, moving: str, output: str) -> Backward:
    """Three levels, a hundredth of the voxels, and linear interpolation."""
    import SimpleITK

    fixed, own = (SimpleITK.ReadImage(each, SimpleITK.sitkFloat32) for each in (reference, moving))
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.01, 1)
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 0.005, 100)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    geometry = SimpleITK.CenteredTransformInitializerFilter.GEOMETRY
    method.SetInitialTransform(
        SimpleITK.CenteredTransformInitializer(fixed, own, SimpleITK.Euler3DTransform(), geometry)
    )
    found = method.Execute(fixed, own)
    SimpleITK.WriteImage(SimpleITK.Resample(own, fixed, found, SimpleITK.sitkLinear, 0, SimpleITK.sitkUInt16), output)
    return found.TransformPoint


def elastix(reference: str, moving: str, output: str) -> Backward:
    """Its default parameters for a rigid transform."""
    import itk

    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("rigid"))
    fixed, own = (itk.imread(each, itk.F) for each in (reference, moving))
    method = itk.ElastixRegistrationMethod.New(fixed, own, parameter_object=parameters, log_to_console=False)
    method.Update()
    itk.imwrite(method.GetOutput(), output)
    return lambda point: method.GetCombinationTransform().TransformPoint(point)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = {"SimpleITK": simple_itk, "elastix": elastix}
    parser.add_argument("peer", choices=peers)
    parser.add_argument("paths", nargs=2, help="the reference and the moving volume")
    parser.add_argument("-o", dest="out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir()
    backward = peers[arguments.peer](*arguments.paths, str(arguments.out / "moved.nii"))
    origin, *ends = (np.array(backward(each)) for each in np.eye(4, 3, -1).tolist())
    matrix = np.linalg.inv(np.r_[np.c_[np.transpose(ends - origin), origin], [[0, 0, 0, 1]]])
    (arguments.out / "transforms.jsonl").write_text(json.dumps({"volume_matrix": matrix.tolist()}) + "\n")


if __name__ == "__main__":
    main()
