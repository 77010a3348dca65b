"""The RATE encoder that finds a pose in a few forward passes."""

import torch
from torch import Tensor

from congeal.collection.estimator import Packed, prefixed, under
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors, as_arrays, as_tensors
from congeal.nn.devices import choose_device
from congeal.nn.matrices import AffineMatrix
from congeal.nn.rate import RateEncoder, recur
from congeal.nn.sampling import disc, sample_on_background
from congeal.nn.training import seeded

ROUNDS = 3


def new_encoder(family: PoseFamily, side: int) -> RateEncoder:
    """An untrained encoder. It predicts a zoom even for rigid poses, whose known zoom replaces it afterwards."""
    matrix = AffineMatrix("TRSK") if family == "affine" else AffineMatrix("TRS", isotropic=True)
    return RateEncoder(side, 1, matrix, batch_norm=True, direction=True)


def encoded_poses(encoder: RateEncoder, thumbnails: ThumbnailTensors, start: Tensor | None = None) -> Tensor:
    """Poses (N, 3, 3) by recurrent inference, starting from the poses `start`, or from the identity."""
    grey = thumbnails.level(encoder.shape[0])[:, :1]
    start = thumbnails.upright() if start is None else start
    return recur(encoder, lambda poses: windowed(sample_on_background(grey, poses, encoder.shape)), start, ROUNDS)


def windowed(views: Tensor) -> Tensor:
    """Standardise views under a round window, which is the same at every angle."""
    window = disc(views.shape[-1], views)
    centred = (views - (views * window).sum((2, 3), keepdim=True) / window.sum()) * window
    return centred * (centred.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt()


def pack_encoder(encoder: RateEncoder) -> Packed:
    return Packed({"encoder_side": encoder.shape[0]}, prefixed(as_arrays(encoder.state_dict()), "encoder."))


def unpack_encoder(packed: Packed, family: PoseFamily, device: str) -> RateEncoder:
    weights = as_tensors(under(packed.arrays, "encoder."), choose_device(device))
    with seeded(torch.Generator()):
        encoder = new_encoder(family, packed.settings["encoder_side"]).to(next(iter(weights.values())).device)
    encoder.load_state_dict(weights)
    return encoder.eval().requires_grad_(False)
