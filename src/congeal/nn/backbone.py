"""RATE on a pretrained backbone: Appendix C of Liu, Jiang, Saerbeck and Dauwels (2022)."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from congeal.errors import InputError
from congeal.nn.matrices import AffineMatrix


class BackboneEncoder(nn.Module):
    """A RATE encoder whose body is `backbone`, which takes images to (N, features). Gives poses (N, 3, 3).

    The head is zero-initialised, so the encoder starts at identity whatever the backbone gives.
    """

    def __init__(self, backbone: nn.Module, features: int, matrix: AffineMatrix | None = None) -> None:
        super().__init__()
        self.backbone = backbone
        self.matrix = AffineMatrix() if matrix is None else matrix
        self.head = nn.Linear(features, len(self.matrix.names))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    @classmethod
    def from_pretrained(
        cls, name: str = "google/vit-base-patch16-224", matrix: AffineMatrix | None = None
    ) -> BackboneEncoder:
        """On the class token of a ViT from the Hugging Face hub or a folder. It takes RGB from -1 to 1, of any size."""
        from transformers import ViTModel

        try:
            vit = ViTModel.from_pretrained(name, add_pooling_layer=False)
        except OSError as error:
            raise InputError(f"{name} is not on this machine and could not be fetched; check the name") from error
        return cls(_ClassToken(vit), vit.config.hidden_size, matrix)

    def forward(self, images: Tensor) -> Tensor:
        return self.decode(self.backbone(images))

    def decode(self, features: Tensor) -> Tensor:
        """The poses for the backbone's features. With a frozen backbone, these can be computed once."""
        return self.matrix.from_codes(self.head(features))


class _ClassToken(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> Tensor:
        return self.vit(images, interpolate_pos_encoding=True).last_hidden_state[:, 0]
