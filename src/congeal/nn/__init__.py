"""The papers' parts as plain PyTorch modules. See docs/networks.md."""

from congeal.nn.backbone import BackboneEncoder
from congeal.nn.matrices import AffineMatrix
from congeal.nn.nonnegative import MultiplicativeUpdate, clamp_nonnegative, reparametrize_nonnegative
from congeal.nn.rate import RateEncoder, RecurrentAligner, rate_loss
from congeal.nn.relation_networks import BLN, CAN, CTN
from congeal.nn.relations import BilinearUnits, ConcatenationUnits, ContrastAssociationUnits, Softmin, SumPool
from congeal.nn.transformers import ICSTN, STN

__all__ = [
    "BLN", "CAN", "CTN", "ICSTN", "STN", "AffineMatrix", "BackboneEncoder", "BilinearUnits", "ConcatenationUnits",
    "ContrastAssociationUnits", "MultiplicativeUpdate", "RateEncoder", "RecurrentAligner", "Softmin", "SumPool",
    "clamp_nonnegative", "rate_loss", "reparametrize_nonnegative",
]  # fmt: skip
