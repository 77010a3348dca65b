"""DINOv2-small's forward pass (Oquab and others, 2023). Importing it from transformers takes four seconds a process."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

PATCH = 14

_HEADS = 6
_EPSILON = 1e-6


class VisionTransformer(nn.Module):
    """The network of a weights file in the hub's layout. Its weights are frozen, and are left out of state dicts."""

    @torch.inference_mode(False)  # It is cached, and may later have to pass gradients.
    def __init__(self, weights: Path, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        for name, each in load_file(weights).items():
            self.register_buffer(name.replace(".", "_"), each.to(device, dtype), persistent=False)

    def layers(self, images: Tensor, depths: tuple[int, ...]) -> list[Tensor]:
        """Normalised tokens (N, 1 + patches, D) after each of the ascending `depths`, for standardised images."""
        tokens, found = self._embedded(images.to(self._weight("layernorm.bias").dtype)), []
        for index in range(max(depths)):
            tokens = self._block(tokens, f"encoder.layer.{index}")
            if index + 1 in depths:
                found.append(self._normalised(tokens, "layernorm").float())
        return found

    def _embedded(self, images: Tensor) -> Tensor:
        patches = functional.conv2d(images, *self._pair("embeddings.patch_embeddings.projection"), stride=PATCH)
        positions = self._weight("embeddings.position_embeddings")
        side = round((positions.shape[1] - 1) ** 0.5)
        grid = positions[:, 1:].mT.unflatten(2, (side, side)).float()
        patches = patches + functional.interpolate(grid, patches.shape[2:], mode="bicubic").to(patches.dtype)
        first = self._weight("embeddings.cls_token") + positions[:, :1]
        return torch.cat([first.expand(images.shape[0], -1, -1), patches.flatten(2).mT], dim=1)

    def _block(self, tokens: Tensor, name: str) -> Tensor:
        normalised = self._normalised(tokens, f"{name}.norm1")
        query, key, value = (
            self._linear(normalised, f"{name}.attention.attention.{role}").unflatten(2, (_HEADS, -1)).transpose(1, 2)
            for role in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        attended = self._linear(attended, f"{name}.attention.output.dense")
        tokens = tokens + attended * self._weight(f"{name}.layer_scale1.lambda1")
        hidden = functional.gelu(self._linear(self._normalised(tokens, f"{name}.norm2"), f"{name}.mlp.fc1"))
        return tokens + self._linear(hidden, f"{name}.mlp.fc2") * self._weight(f"{name}.layer_scale2.lambda1")

    def _linear(self, tokens: Tensor, name: str) -> Tensor:
        return functional.linear(tokens, *self._pair(name))

    def _normalised(self, tokens: Tensor, name: str) -> Tensor:
        return functional.layer_norm(tokens, tokens.shape[-1:], *self._pair(name), eps=_EPSILON)

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weight(f"{name}.weight"), self._weight(f"{name}.bias")

    def _weight(self, name: str) -> Tensor:
        return getattr(self, name.replace(".", "_"))
