import warnings

import pytest
import torch

from congeal.collection.features import dino
from congeal.collection.features.vit import VisionTransformer


@pytest.mark.usefixtures("dinov2")
def test_the_forward_pass_agrees_with_that_of_transformers():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from transformers import Dinov2Model

        peer = Dinov2Model.from_pretrained(dino.BACKBONE, revision=dino.REVISION).eval()
    images = torch.randn(2, 3, 70, 112, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        states = peer(images, output_hidden_states=True).hidden_states
        own = VisionTransformer(dino._weights()[0], torch.device("cpu"), torch.float32).layers(images, (9, 12))
        for tokens, depth in zip(own, (9, 12), strict=True):
            torch.testing.assert_close(tokens, peer.layernorm(states[depth]), atol=2e-3, rtol=1e-3)
