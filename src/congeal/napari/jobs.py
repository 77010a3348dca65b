"""The plugin's two tasks, through congeal's public calls. Nothing here touches the viewer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.delayed import delayed

import congeal
from congeal.napari.layers import LayerData, Raster, Spots

Progress = Callable[[str, int, int], None]

_NAMED_FRAMES = 12


class Done(NamedTuple):
    layers: list[LayerData]
    message: str


def register_layers(
    reference: Raster, moving: Raster, others: Sequence[Raster | Spots], options: dict[str, Any], progress: Progress
) -> Done:
    """Register two layers, after resampling both to equal square pixels so that rigid means rigid in world units."""
    progress("Registering", 0, 0)
    moving = moving.in_units_of(reference)
    steps = reference.square_steps()
    fixed, ready = reference.resampled(steps), moving.resampled(steps)
    axes = None if fixed.axes == "YX" else fixed.all_axes
    result = congeal.register(
        np.asarray(fixed.data), np.asarray(ready.data), axes=axes, voxel_size=fixed.voxel_size, **options
    )
    if not result.ok:
        return Done([], f"Not aligned: {result.reason}.\nWhat to try: {result.remedy}.")
    layers = []
    for number, each in enumerate([ready, *others]):
        progress("Moving the layers", number, len(others) + 1)
        if isinstance(each, Spots):
            points = moving.points_on(ready, each.points)
            layers.append(each.as_layer(_moved_points(points, result, fixed.axes), fixed))
        else:
            same = each if each is ready else each.in_units_of(reference).resampled(steps)
            data = result.warp(same.data, axes=each.all_axes, interpolation=each.interpolation)
            layers.append(each.as_layer(data, fixed))
    note = f"\nNote: {result.note}." if result.note else ""
    return Done(layers, f"Aligned, with a score of {result.score:.2f}.{note}")


def stabilize_layer(
    movie: Raster, others: Sequence[Raster | Spots], options: dict[str, Any], progress: Progress
) -> Done:
    """Stabilise a movie layer. A rejected frame is copied unmoved, and a lazy layer gives a lazy result."""
    if "T" not in movie.axes:
        raise congeal.InputError("the axes must have a T, for time, as in TYX")
    if options.get("transform", "translation") != "translation":  # A turn is one only on square pixels.
        given, movie = movie, movie.resampled(steps := movie.square_steps())
        others = [
            replace(each, points=given.points_on(movie, each.points))
            if isinstance(each, Spots)
            else each.resampled(steps)
            for each in others
        ]
    results = congeal.stabilize(
        _frames(movie),
        axes="T" + movie.all_axes.replace("T", ""),
        progress=progress,
        voxel_size=movie.voxel_size,
        **options,
    )
    layers = []
    for each in movie, *others:
        if isinstance(each, Spots):
            points, times = each.points.copy(), each.points[:, movie.axes.index("T")].round()
            for time in np.unique(times[(times >= 0) & (times < len(results))]).astype(int):
                if results[time].ok:
                    points[times == time] = _moved_points(points[times == time], results[time], movie.axes)
            layers.append(each.as_layer(points, movie))
        else:
            layers.append(each.as_layer(_moved_frames(each, results, progress), movie))
    return Done(layers, _frames_message(results))


def _frames(raster: Raster) -> Any:
    return np.moveaxis(raster.data, raster.axes.index("T"), 0)


def _moved_frames(raster: Raster, results: Sequence[congeal.Alignment], progress: Progress) -> Any:
    frames, axes = _frames(raster), raster.all_axes.replace("T", "")

    def moved(time: int) -> Any:
        frame, result = np.asarray(frames[time]), results[time]
        return result.warp(frame, axes=axes, interpolation=raster.interpolation) if result.ok else frame

    if isinstance(frames, np.ndarray):
        still = np.empty_like(frames, subok=False)
        for time in range(len(frames)):
            progress(f"Moving {raster.name}", time, len(frames))
            still[time] = moved(time)
    else:
        later = delayed(moved, pure=False)
        still = dask.array.stack(
            [dask.array.from_delayed(later(t), frames.shape[1:], frames.dtype) for t in range(len(frames))]
        )
    return np.moveaxis(still, 0, raster.axes.index("T"))


def _moved_points(points: Any, result: congeal.Alignment, axes: str) -> Any:
    """Move points by a result. napari's points end in (y, x), and congeal's are (x, y)."""
    moved = np.array(points, float)
    if (matrix := result.volume_matrix) is not None:
        columns = [axes.index(each) for each in "XYZ"]
        moved[:, columns] = moved[:, columns] @ matrix[:3, :3].T + matrix[:3, 3]
        return moved
    moved[:, -2:] = result.transform.apply(moved[:, :-3:-1])[:, ::-1]
    if result.shift_z:
        moved[:, axes.index("Z")] += result.shift_z
    return moved


def _frames_message(results: Sequence[congeal.Alignment]) -> str:
    lines, rejected = [f"Aligned {sum(map(bool, results))} of {len(results)} frames."], defaultdict(list)
    for time, result in enumerate(results):
        if not result.ok:
            rejected[result.reason, result.remedy].append(str(time))
    for (reason, remedy), times in rejected.items():
        named = ", ".join(times[:_NAMED_FRAMES]) + f" and {len(times) - _NAMED_FRAMES} more" * (
            len(times) > _NAMED_FRAMES
        )
        lines.append(f"Frame{'s' * (len(times) > 1)} {named} stayed unmoved: {reason}.\nWhat to try: {remedy}.")
    return "\n".join([*lines, *dict.fromkeys(f"Note: {each.note}." for each in results if each.note)])
