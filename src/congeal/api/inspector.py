"""The Python calls for judging parts: `Inspector` and its `Inspection`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from congeal.api.alignment import Alignment, Outcome
from congeal.api.arguments import held, indexable, picture_of
from congeal.api.finding import Copy, part_source
from congeal.api.rendering import Rendering
from congeal.collection.estimator import Packed
from congeal.collection.features.limits import PoseFamily
from congeal.collection.finding import part_views
from congeal.collection.settings import FeatureChoice, check_device
from congeal.errors import AlignmentError, InputError
from congeal.geometry.place import NearMiss
from congeal.image.filters import Plane
from congeal.image.region import Region
from congeal.inspection.defects import storage
from congeal.inspection.defects.learning import TrainingSet, learn
from congeal.inspection.defects.model import Finding, InspectionModel
from congeal.inspection.defects.scenes import judge_scene, learn_from_scenes
from congeal.inspection.defects.settings import RESOLUTION, JudgingSettings, LearningSettings
from congeal.io.arrays import as_mask
from congeal.io.models import as_damage, read_model, write_model
from congeal.progress import CallbackProgress, ProgressCallback
from congeal.registration.find.part import check_count


@dataclass(frozen=True, eq=False)
class Inspection(Outcome):
    """One part's result. Ask for `passed`: a part that could not be placed is not `ok`, and has not passed.

    It is neither true nor false, so that "inspected" cannot be mistaken for "good".

    Examples:
        >>> result = congeal.Inspector.load("good.safetensors").inspect(np.zeros((128, 128)))
        >>> result.ok, result.passed, result.code
        (False, False, 'blank')
    """

    _finding: Finding | None = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether the part was inspected, and its anomaly is within the threshold."""
        return self._finding is not None and self._finding.passed

    @property
    def anomaly(self) -> float:
        """The anomaly score of the part's worst place: 0 or more, and 1 is the threshold."""
        return self._found.anomaly

    @property
    def regions(self) -> list[Region]:
        """The faults in the input's pixels, worst first. A part that passed has none."""
        return list(self._found.regions)

    @property
    def heat_map(self) -> Plane:
        """A float NumPy array (H, W) of the anomaly at each of the input's pixels; 0 where it was not inspected."""
        return self._found.heat()

    @property
    def nearest(self) -> str:
        """The good example that the part resembles most: its file's name, or its index as text."""
        return self._found.nearest

    @property
    def _found(self) -> Finding:
        if self._finding is None:
            raise AlignmentError(f"this part was not inspected ({self.code}): {self.reason}")
        return self._finding

    def __bool__(self) -> bool:
        raise TypeError("an Inspection is neither true nor false: ask for .passed")

    def __repr__(self) -> str:
        if not self.ok:
            return f"<Inspection rejected: {self.reason}>"
        return f"<Inspection {'pass' if self.passed else 'fail'}, anomaly {self.anomaly:.2f}>"


class Inspections(list[Inspection]):
    """The results for the copies of a part in one picture. Their regions are in that picture's pixels.

    It is neither true nor false, so that "some parts were found" cannot be mistaken for "good".

    Examples:
        >>> coins = data.coins()
        >>> inspector = congeal.Inspector.fit([coins], part=coins[95:153, 20:72], features="gradients")
        >>> inspector.inspect_copies(coins, expect=100).passed
        False
    """

    passed: bool = False
    """Whether every copy passed, and their number is right."""
    near_misses: tuple[NearMiss, ...] = ()
    """What resembles the part and was not counted, best first."""

    def __bool__(self) -> bool:
        raise TypeError("Inspections are neither true nor false: ask for .passed")


class Inspector:
    """Judges parts against good ones. Get one from `Inspector.fit` or `Inspector.load`. Threads may share one.

    Examples:
        >>> congeal.Inspector.load("good.safetensors")
        <Inspector gradients, aligned, ... good parts>
    """

    def __init__(self, model: InspectionModel) -> None:
        self._portable = storage.PortableInspection(model)

    @classmethod
    def fit(
        cls,
        images: str | os.PathLike[str] | Iterable[Any],
        *,
        all_good: bool = True,
        false_alarms: float | None = None,
        transform: PoseFamily = "rigid",
        features: FeatureChoice = "auto",
        resolution: int = RESOLUTION,
        mask: Any = None,
        max_angle: float | None = None,
        seed: int = 0,
        device: str = "auto",
        progress: ProgressCallback | None = None,
        part: Any = None,
    ) -> Inspector:
        """Learn what a good part looks like.

        The parts are aligned if they have a common pose. Each patch is then compared with the good parts' patches, as
        in PaDiM (Defard, Setkov, Loesch and Audigier, 2021) and PatchCore (Roth and others, 2022).

        Args:
            images: A folder, or a batch, iterable or Dataset of paths, arrays, PIL images or tensors.
            all_good: False if some may be faulty. Most must still be good.
            false_alarms: The share of good parts that may fail. By default 0.02, or more with under 24 good parts.
            transform: "rigid", or "similarity" or "affine" if the camera's distance or angle varies.
            features: "dinov2" is a pretrained network, and "gradients" need no download. "auto" prefers the first.
            resolution: The part is judged at the area of a square of this side. Raise it for small faults.
            mask: An image that is white where every input is to be ignored.
            max_angle: Reject a part that is rotated further than this from the good ones, in degrees.
            seed: The same seed gives the same result on the same machine.
            device: "auto", "cpu", "cuda" or "cuda:N".
            progress: Called with the name of the current task, the steps done and the most steps that there will be.
                An exception that it raises cancels the call.
            part: A picture of the part, if each image holds several. `mask` is then for this picture, and
                `inspect_copies` judges later images.

        Returns:
            An inspector for later parts, and for these.

        Raises:
            InputError: There are under 4 usable good parts or under 10 unlabelled ones, or an argument is wrong.

        Examples:
            >>> inspector = congeal.Inspector.fit("good", features="gradients", false_alarms=0.1)
            >>> print(inspector.promise)
            At most 10% of good parts are expected to fail, based on ... held-out good parts.
        """
        settings = LearningSettings(transform, features, resolution, max_angle, seed, device)
        rate, items = JudgingSettings(false_alarms).false_alarms, indexable(images)
        paths = isinstance(items, list | tuple) and all(isinstance(item, str | os.PathLike) for item in items)
        names = [Path(item).name for item in items] if paths else list(map(str, range(len(items))))
        names = names if len(set(names)) == len(names) else list(map(os.fspath, items))
        examples = TrainingSet(names, lambda index: picture_of(items[index]), all_good)
        ignored, shown = None if mask is None else as_mask(mask), CallbackProgress(progress)
        if part is None:
            return cls(learn(examples, settings, ignored, rate, shown))
        return cls(learn_from_scenes(part_views(part_source(part), ignored), examples, ignored, settings, rate, shown))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Inspector:
        """Open a model file that `Inspector.save` or `congeal inspect` wrote.

        Args:
            path: The model file, from this release or any earlier one.
            device: "auto", "cpu", "cuda" or "cuda:N".

        Returns:
            The inspector that was saved.

        Raises:
            InputError: The file is missing, damaged, not an inspector's, or from a later release.

        Examples:
            >>> congeal.Inspector.load("good.safetensors").left_out
            {}
        """
        return cls(load_inspection_model(Path(path), check_device(device)))

    @property
    def promise(self) -> str:
        """What is known of the share of good parts that will fail, as a sentence."""
        return self._portable.model.limit().promise()

    @property
    def left_out(self) -> dict[str, str]:
        """The good examples that were not used, by name or index, each with the reason."""
        return dict(self._portable.model.left_out)

    def inspect(self, image: Any, *, false_alarms: float | None = None, pixel_size: float | None = None) -> Inspection:
        """Judge one part. One that was learned from is judged against the other examples.

        Args:
            image: A path, NumPy array, PIL image or tensor.
            false_alarms: The share of good parts that may fail. It replaces the fit's.
            pixel_size: The width of one of the image's pixels, in any unit, for the regions' `real_` fields.

        Returns:
            The result. A part that cannot be placed is rejected, and nothing is raised.

        Raises:
            InputError: The image cannot be read, or an argument is wrong.

        Examples:
            >>> part = io.imread("good/0.png")
            >>> part[58:70, 58:70] = 255
            >>> result = congeal.Inspector.load("good.safetensors").inspect(part)
            >>> result.passed, len(result.regions)
            (False, 1)
        """
        settings, model = JudgingSettings(false_alarms, pixel_size), self._portable.model
        if model.layout is not None:
            raise InputError("this inspector was fitted to pictures of several parts; call inspect_copies")
        picture = (given := held(image)).picture()
        verdict, finding = model.judge(picture, settings)
        return Inspection(Alignment(verdict, Rendering.of(given, model.viewer.canvas(picture.size))), finding)

    def inspect_copies(
        self,
        image: Any,
        *,
        expect: int | None = None,
        false_alarms: float | None = None,
        pixel_size: float | None = None,
    ) -> Inspections:
        """Find each copy of the `part` that the inspector was fitted with, and judge it.

        Args:
            image: A path, NumPy array, PIL image or tensor.
            expect: The number of copies that it should hold. By default, the number that all good images held.
            false_alarms: The share of good parts that may fail. It replaces the fit's.
            pixel_size: The width of one of the image's pixels, in any unit, for the `real_` fields.

        Returns:
            One result for each copy. Its `alignment` is a `Copy`, which has a `position` and a `turn`.

        Raises:
            InputError: The inspector was fitted without a `part`, the image cannot be read, or an argument is wrong.

        Examples:
            >>> coins = data.coins()
            >>> inspector = congeal.Inspector.fit([coins], part=coins[95:153, 20:72], features="gradients")
            >>> len(inspector.inspect_copies(coins)) > 4
            True
        """
        check_count(expect)
        settings, model = JudgingSettings(false_alarms, pixel_size), self._portable.model
        if model.layout is None:
            raise InputError("this inspector judges one part in a picture; fit it with part=, or call inspect")
        scene = judge_scene(model, (given := held(image)).picture(), settings, expect)
        rendering = Rendering.of(given, model.layout.size)
        results = Inspections(
            Inspection(Copy(verdict, rendering, None, pixel_size), finding)
            for verdict, finding in scene.copies[: scene.found]
        )
        results.passed, results.near_misses = scene.passed, scene.near_misses
        return results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, for `Inspector.load` and for `congeal inspect --model`.

        Args:
            path: The file to write. An existing file is replaced, once the new one is complete.

        Raises:
            OSError: The file cannot be written.

        Examples:
            >>> congeal.Inspector.load("good.safetensors").save("copy.safetensors")
        """
        save_inspection_model(self._portable.model, Path(path))

    def __repr__(self) -> str:
        model = self._portable.model
        aligned = "not aligned" if model.viewer.pose is None and model.layout is None else "aligned"
        return f"<Inspector {model.features.name}, {aligned}, {len(model.scores)} good parts>"


def save_inspection_model(model: InspectionModel, path: Path) -> None:
    write_model(path, *storage.pack(model))


def load_inspection_model(path: Path, device: str) -> InspectionModel:
    packed = Packed(*read_model(path))
    if "inspector" not in packed.settings:
        raise InputError(f"{path} holds a pose, and no good parts; make a model with `congeal inspect --good`")
    with as_damage(path):
        return storage.unpack(packed, device)
