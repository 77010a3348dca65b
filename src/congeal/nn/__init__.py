"""The papers' parts as plain PyTorch modules. See docs/networks.md."""

from congeal.nn.matrices import AffineMatrix
from congeal.nn.rate import RateEncoder, RecurrentAligner, rate_loss

__all__ = ["AffineMatrix", "RateEncoder", "RecurrentAligner", "rate_loss"]
