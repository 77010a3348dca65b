"""The Python calls for a collection: `fit`, `load` and `Aligner`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from congeal.api.alignment import Alignment
from congeal.api.arguments import held, indexable, picture_of
from congeal.api.rendering import Rendering
from congeal.collection.fitting import Guides, fit_model
from congeal.collection.model import Model
from congeal.collection.settings import IN_PLACE, FeatureChoice, FitSettings, Method, PoseChoice, check_device
from congeal.collection.storage import PortableModel, load_model, save_model
from congeal.geometry.arrays import Size
from congeal.geometry.warp import Fill, Interpolation, as_size
from congeal.image.moved import Resampling
from congeal.io.arrays import as_mask, as_picture, as_region
from congeal.progress import SILENT, CallbackProgress, ProgressCallback

if TYPE_CHECKING:
    from congeal.collection.module import AlignerModule


class Aligner:
    """Brings images to a collection's common pose. Get one from `fit` or `load`.

    Examples:
        >>> congeal.load("parts.safetensors")
        <Aligner similarity, gradients, ...>
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def size(self) -> Size:
        """The (width, height) of aligned images."""
        return self._model.size

    def align(
        self,
        image: Any,
        *,
        fast: bool = False,
        size: Size | int | None = None,
        interpolation: Interpolation = "cubic",
        fill: Fill = "auto",
        max_angle: float | None = None,
        min_score: float | None = None,
        max_error: float | None = None,
    ) -> Alignment:
        """Bring one image to the common pose.

        Args:
            image: A path, NumPy array, PIL image or tensor.
            fast: Estimate at low resolution only. The pose is still verified.
            size: The output's (width, height), or a square's side. By default that of the fit.
            interpolation: "nearest", "linear", "cubic" or "lanczos".
            fill: What lies outside the input: a pixel value, "edge" or "mirror". "auto" is 0, or the lowest value of an
                image that has negative values.
            max_angle: The largest rotation to accept, in degrees. It replaces the fit's limit.
            min_score: Reject the image if it scores less, from 0 to 1.
            max_error: Reject the image unless it has an exact pose whose `error_px` is at most this many pixels.

        Returns:
            The result. An image that does not fit the collection is rejected, and nothing is raised.

        Raises:
            InputError: The image cannot be read, or an argument is wrong.

        Examples:
            >>> aligner = congeal.load("parts.safetensors")
            >>> result = aligner.align("parts/0.png", size=64)
            >>> result.ok, result.image.shape[:2]
            (True, (64, 64))
        """
        resampling = Resampling(interpolation, fill)
        model = self._model.resized(as_size(size)).limited(max_angle, min_score, max_error)
        model, given = model.faster() if fast else model, held(image)
        (verdict,) = model.verdicts([given.picture()])
        return Alignment(verdict, Rendering.of(given, model.size, resampling))

    def module(
        self, images: str | os.PathLike[str] | Iterable[Any] | None = None, *, in_place: float = IN_PLACE
    ) -> AlignerModule:
        """Make a PyTorch module of the encoder and the warp, to put in front of a network.

        If the model has no encoder yet, this trains one, in about 20 seconds. `save` then keeps it.

        Args:
            images: Images to train a new encoder on, as `fit` takes them. By default it is trained on those of the
                fit, or on their mean if the model came from a file, which holds no copies of them. A mean is not
                enough for a model that uses DINOv2.
            in_place: For the rate method, the share of the inputs that you expect to need no move. An image is only
                moved if the evidence outweighs that prior. Give 0 if the inputs are at random angles.

        Returns:
            A frozen, differentiable module that takes and gives float images (N, C, H, W). It rejects nothing.

        Raises:
            InputError: The model is non-rigid, or has a datum, a fixed camera or matched parts, so is not one network.
                Or it uses DINOv2 and came from a file without an encoder, and no `images` were given.
                Or `in_place` is not from 0 to under 1.

        Examples:
            >>> module = congeal.load("parts.safetensors").module()
            >>> module(torch.rand(2, 3, 96, 96)).shape
            torch.Size([2, 3, 96, 96])
        """
        from congeal.collection.learning import as_one_network
        from congeal.collection.module import AlignerModule

        items = [] if images is None else indexable(images)
        load = None if images is None else lambda index: picture_of(items[index])
        self._model = as_one_network(self._model, SILENT, len(items), load)
        return AlignerModule(self._model, in_place)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, for `load` and for `congeal align --model`.

        Args:
            path: The file to write. An existing file is replaced, once the new one is complete.

        Raises:
            OSError: The file cannot be written.

        Examples:
            >>> congeal.load("parts.safetensors").save("copy.safetensors")
        """
        save_model(self._model, Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (PortableModel(self._model),)

    def __repr__(self) -> str:
        model = self._model
        return f"<Aligner {model.transform}, {model.features or 'rate'}, {self.size[0]}x{self.size[1]}>"


def fit(
    images: str | os.PathLike[str] | Iterable[Any],
    *,
    transform: PoseChoice = "similarity",
    features: FeatureChoice = "auto",
    method: Method = "template",
    fixed_camera: bool = False,
    flips: bool = False,
    groups: int = 1,
    reference: Any = None,
    mask: Any = None,
    datum: Any = None,
    size: Size | int | None = None,
    seed: int = 0,
    device: str = "auto",
    max_angle: float | None = None,
    stiffness: float | None = None,
    progress: ProgressCallback | None = None,
) -> Aligner:
    """Learn the common pose of a collection of images, without labels.

    The poses come from congealing (Learned-Miller, 2006): each image is aligned to the mean of the others. They train
    a RATE encoder (Liu, Jiang, Saerbeck and Dauwels, 2022) where that is needed.

    Args:
        images: A folder, or a batch, iterable or Dataset of paths, arrays, PIL images or tensors. Labels are ignored.
        transform: "rigid" keeps the pixel size, "similarity" also zooms, and "affine" also stretches.
            "nonrigid" then deforms each image into the common shape.
        features: "gradients" need no download. "dinov2" is a pretrained network. "auto" uses it only when needed.
            With "rate", "gradients" stands for the small encoder.
        method: "template", or "rate" for a large, roughly upright set of many kinds.
        fixed_camera: Align what moves in front of one background, and crop to it.
        flips: Mirror the images whose subject faces the other way.
        groups: How many kinds of subject there are. Each gets a pose of its own.
        reference: An image whose pose and size become the common ones.
        mask: An image that is white where every input is to be ignored. The model keeps it.
        datum: An image that is white where the pose is to be measured, drawn on the reference or on an aligned image.
        size: The output's (width, height), or a square's side. By default the median input's, widened for the subject.
        seed: The same seed gives the same result on the same machine.
        device: "auto", "cpu", "cuda" or "cuda:N".
        max_angle: The largest rotation between an image and the common pose, in degrees. The model keeps it.
            With "rate" it may be up to 180, and is 30 by default.
        stiffness: For "nonrigid", the length of the shortest deformation to follow, in the output's pixels.
        progress: Called with the name of the current task, the steps done and the most steps that there will be.
            An exception that it raises cancels the call.

    Returns:
        An aligner for these images, and for later ones of the same kind.

    Raises:
        InputError: There are fewer than 3 usable images, or an argument is wrong.
        AlignmentError: The images have no common pose.

    Examples:
        >>> aligner = congeal.fit("parts", transform="rigid")
        >>> aligner.align("parts/3.png").transform.zoom
        1.0
    """
    settings = FitSettings.of(
        transform, features=features, method=method, fixed_camera=fixed_camera, flips=flips, groups=groups,
        size=as_size(size), seed=seed, device=device, max_angle=max_angle, stiffness=stiffness,
    )  # fmt: skip
    items, listener = indexable(images), CallbackProgress(progress)
    guides = Guides(
        None if reference is None else as_picture(reference),
        None if mask is None else as_mask(mask),
        None if datum is None else as_region(datum),
    )
    return Aligner(fit_model(len(items), lambda i: picture_of(items[i]), settings, guides, listener))


def _unpickled(portable: PortableModel) -> Aligner:
    return Aligner(portable.model)


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Aligner:
    """Open a model file that `Aligner.save`, `congeal fit` or `congeal align` wrote.

    Args:
        path: The model file, from this release or any earlier one.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The aligner that was saved.

    Raises:
        InputError: The file is missing, damaged, not a model, or from a later release.

    Examples:
        >>> congeal.load("parts.safetensors", device="cpu").align("parts/1.png").ok
        True
    """
    return Aligner(load_model(Path(path), check_device(device)))
