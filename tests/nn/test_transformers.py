import pytest
import torch
from torch import nn
from torch.autograd import gradcheck

from congeal.nn import ICSTN, STN, BackboneEncoder


def localiser():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 5), nn.Tanh())


@pytest.mark.parametrize(("kind", "rounds"), [(STN, 1), (ICSTN, 4)])
def test_a_transformer_starts_at_identity_and_composes_its_steps(kind, rounds):
    torch.manual_seed(0)
    images, transformer = torch.rand(2, 1, 6, 8), kind(localiser(), 5)
    torch.testing.assert_close(transformer(images), images)
    transformer.head.bias.data[2] = 1 / 4  # One pixel to the right.
    torch.testing.assert_close(transformer(images)[..., :-rounds], images[..., rounds:])
    nn.init.normal_(transformer.head.weight, std=0.05)
    assert gradcheck(transformer.double(), images.double().requires_grad_())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From transformers' imports.
def test_an_encoder_on_a_vit_starts_at_identity_and_learns(tmp_path):
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, image_size=32)
    ViTModel(config).save_pretrained(tmp_path)
    encoder = BackboneEncoder.from_pretrained(str(tmp_path))
    poses = encoder(torch.rand(2, 3, 48, 48))
    torch.testing.assert_close(poses, torch.eye(3).expand(2, 3, 3))
    poses.sum().backward()
    assert encoder.head.weight.grad.abs().sum() > 0
