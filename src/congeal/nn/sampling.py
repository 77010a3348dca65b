"""Differentiable resampling in network coordinates, which `geometry/units.py` defines."""

import torch
from torch import Tensor
from torch.nn import functional


def unit_grid(height: int, width: int, like: Tensor) -> Tensor:
    """Every pixel's centre as (x, y, 1), of shape (height, width, 3)."""
    y, x = (
        (2 * torch.arange(count, dtype=like.dtype, device=like.device) + 1 - count) / torch.sym_max(height, width)
        for count in (height, width)
    )
    y, x = torch.meshgrid(y, x, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)], dim=-1)


def sample(
    images: Tensor,
    image_from_output: Tensor,
    shape: tuple[int, int] | None = None,
    padding: str = "border",
    mode: str = "bilinear",
) -> Tensor:
    """Sample images (N, C, H, W) through *backward* affine maps (N, 3, 3)."""
    height, width = images.shape[-2:]
    rows, columns = shape or (height, width)
    longer = torch.sym_max(height, width)  # Unlike `max`, it leaves the size free in a compiled or exported graph.
    exact = images.to(torch.promote_types(images.dtype, torch.float32))
    with torch.autocast(images.device.type, enabled=False):  # Half precision would move an image by pixels.
        maps = image_from_output.to(exact.dtype)
        to_grid = torch.stack([maps[:, 0] * longer / width, maps[:, 1] * longer / height], dim=2)
        grid = (unit_grid(rows, columns, exact).flatten(0, 1) @ to_grid).unflatten(1, (rows, columns))
        return functional.grid_sample(exact, grid, mode, padding, align_corners=False).to(images.dtype)


def background_of(images: Tensor) -> Tensor:
    """The background value (N, C, 1, 1): a robust mean of the images' borders, which a subject may touch."""
    edges = torch.cat([images[..., 0, :], images[..., -1, :], images[..., :, 0], images[..., :, -1]], dim=-1)
    background = edges.mean(-1, keepdim=True)
    for _ in range(2):
        apart = (edges - background).square().mean(1, keepdim=True)
        weights = 1 / (apart + 0.1 * apart.mean(-1, keepdim=True) + 1e-12)
        background = (edges * weights).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)
    return background[..., None]


def sample_on_background(
    images: Tensor, image_from_output: Tensor, shape: tuple[int, int] | None = None, mode: str = "bilinear"
) -> Tensor:
    """Sample images, filling the outside with the background value. Repeating the border would draw streaks."""
    background = background_of(images)
    return background + sample(images - background, image_from_output, shape, "zeros", mode)


def project(matrices: Tensor, points: Tensor) -> Tensor:
    """Apply homographies (N, 3, 3) to points (P, 2), giving (N, P, 2). Points past the horizon end up far away."""
    moved = points @ matrices[:, :, :2].mT + matrices[:, None, :, 2]
    return moved[..., :2] / moved[..., 2:].clamp(min=0.05)


def affine(a: Tensor, b: Tensor, x: Tensor, c: Tensor, d: Tensor, y: Tensor) -> Tensor:
    """Matrices (..., 3, 3) with the rows (a, b, x), (c, d, y), (0, 0, 1)."""
    entries = torch.broadcast_tensors(a, b, x, c, d, y)
    zero = torch.zeros_like(entries[0])
    return torch.stack([*entries, zero, zero, zero + 1], dim=-1).unflatten(-1, (3, 3))


def similarity(angle: Tensor, zoom: Tensor | float = 1.0, shift: Tensor | None = None) -> Tensor:
    """Matrices (..., 3, 3) that rotate by `angle` radians and zoom, then shift by (..., 2)."""
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    x, y = (angle.new_zeros(2) if shift is None else shift).unbind(-1)
    return affine(cos, -sin, x, sin, cos, y)


def invert(matrices: Tensor) -> Tensor:
    """Inverses of affine matrices (..., 3, 3), in a closed form that compiles and exports."""
    a, b, x, c, d, y = matrices[..., :2, :].flatten(-2).unbind(-1)
    det = a * d - b * c
    return affine(d / det, -b / det, (b * y - d * x) / det, -c / det, a / det, (c * x - a * y) / det)


def angle_of(matrices: Tensor) -> Tensor:
    """The angle, in radians, of the rotation nearest to each matrix."""
    return torch.atan2(matrices[..., 1, 0] - matrices[..., 0, 1], matrices[..., 0, 0] + matrices[..., 1, 1])


def zoom_of(matrices: Tensor) -> Tensor:
    """The square root of each matrix's change of area."""
    return (matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]).abs().sqrt()


def distance(first: Tensor, second: Tensor) -> Tensor:
    """The root mean square gap, over the unit disc, between where two affine matrices send a point."""
    gap = (first - second)[..., :2, :].square()
    return (gap[..., :2].sum((-2, -1)) / 4 + gap[..., 2].sum(-1) + 1e-20).sqrt()  # Differentiable at 0.


def disc(side: int, like: Tensor, softness: float = 0.15) -> Tensor:
    """A round window (side, side): 1 inside, falling to 0 over the outer `softness` of the radius."""
    radius = unit_grid(side, side, like)[..., :2].norm(dim=-1)
    return ((1 - radius) / softness).clamp(0, 1)
