import copy
import io

import numpy as np
import pytest
import safetensors.numpy
import torch
from drawn import LANDMARKS, move, parts, spread
from scipy import ndimage

import congeal
from congeal.collection import learning


@pytest.fixture(scope="module")
def aligner(trained_model):
    return congeal.load(trained_model)


def batch(images):
    return torch.from_numpy(np.stack(images))[:, None] / 255


def test_training_the_encoder_later_changes_no_pose_and_is_done_once(aligner, model, monkeypatch):
    monkeypatch.setattr(learning, "train_encoder", None)
    (image,), untrained = parts(1, seed=7)[0], congeal.load(model)
    aligner.module()
    for fast in False, True:
        assert aligner.align(image, fast=fast).transform == untrained.align(image, fast=fast).transform


def test_it_gives_the_fast_pose_however_images_are_normalised(aligner):
    images, poses = parts(6, seed=7)
    module, grey = aligner.module(), batch(images)
    fast = [aligner.align(image, fast=True).transform for image in images]
    centring = congeal.Transform.translation(*(np.subtract(128, aligner.size) / 2))
    for normalised in grey, 300 * grey - 9, (grey - torch.tensor([0.48, 0.46, 0.41])[:, None, None]) / 0.22:
        matrices = module.matrices(normalised).numpy()
        assert spread([*matrices, *(centring @ each for each in fast)], poses + poses) < 1
        assert module(normalised).shape == normalised.shape


@pytest.mark.parametrize("size", [(128, 128), (150, 130), (121, 140)])
def test_the_matrices_describe_the_output_at_any_size(aligner, size):
    images, poses = parts(4, seed=8, size=size)
    module = aligner.module()
    matrices, outputs = module.matrices(batch(images)).double().numpy(), module(batch(images))
    assert spread(matrices, poses) < 4
    for image, matrix, output in zip(images, matrices, outputs, strict=True):
        x, y = move(np.linalg.inv(matrix), np.argwhere(np.ones(size[::-1]))[:, ::-1]).T
        truth = ndimage.map_coordinates(image / 255, [y, x], order=3, cval=np.nan)
        assert np.nanmean(abs(truth - output.numpy().ravel())) < 2e-3


def test_a_coarse_dense_prediction_goes_back_onto_the_input(aligner):
    images, poses = parts(3, seed=9, size=(144, 128))
    module, y, x = aligner.module(), *torch.meshgrid(torch.arange(64), torch.arange(72), indexing="ij")
    own_places = (2.0 * torch.stack([x, y]) + 0.5).expand(3, -1, -1, -1)
    restored = module.restore(own_places, batch(images))
    for places, matrix, pose in zip(restored, module.matrices(batch(images)), poses, strict=True):
        column, row = move(pose, LANDMARKS)[0].round().astype(int)
        np.testing.assert_allclose(places[:, row, column], move(matrix, [[column, row]])[0], atol=0.01)


def test_training_the_outer_network_leaves_it_as_it_is(aligner):
    network = torch.nn.Sequential(aligner.module(), torch.nn.Conv2d(1, 1, 1)).train()
    images, before = batch(parts(3)[0]), copy.deepcopy(network[0].state_dict())
    network(images).sum().backward()
    assert [name for name, weights in network.named_parameters() if weights.grad is not None] == ["1.weight", "1.bias"]
    assert all(torch.equal(value, before[name]) for name, value in network[0].state_dict().items())
    torch.testing.assert_close(network[0](images[:1]), network[0](images)[:1], atol=1e-3, rtol=0)
    torch.save(network, io.BytesIO())


def test_gradients_reach_the_images_through_the_pose_too(aligner):
    torch.manual_seed(0)
    images = batch(parts(1)[0])[..., ::4, ::4].double().requires_grad_()
    assert torch.autograd.gradcheck(aligner.module().double(), images, eps=1e-8, fast_mode=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From the compiler's imports.
@pytest.mark.skipif(torch.__version__ < "2.13", reason="an older compiler cannot trace sym_max")
def test_it_compiles_to_one_graph(aligner):
    module, images = aligner.module(), batch(parts(2)[0])
    torch.testing.assert_close(torch.compile(module, fullgraph=True, backend="eager")(images), module(images))


def test_a_number_is_a_squares_size(aligner):
    assert aligner.align(parts(1)[0][0], fast=True, size=np.int64(40)).image.shape == (40, 40)


def test_bytes_are_refused(aligner):
    with pytest.raises(congeal.InputError, match="float images"):
        aligner.module()(torch.zeros(1, 1, 9, 9, dtype=torch.uint8))


def test_a_tensor_and_a_labelled_dataset_fit_alike():
    images = batch(parts(5)[0])
    aligners = [congeal.fit(each) for each in (images, torch.utils.data.TensorDataset(images, torch.arange(5)))]
    assert aligners[0].align(images[0]).transform == aligners[1].align(images[0]).transform


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_geometry_stays_in_float32_under_autocast(aligner, dtype):
    module, images = aligner.module(), torch.tensor(np.array(parts(3, seed=4)[0]))[:, None].float()
    images = torch.nn.functional.interpolate(images, scale_factor=5).to(dtype)
    expected = module(images.float()), module.matrices(images.float()), module.restore(images.float(), images.float())
    with torch.autocast("cpu", torch.bfloat16):
        found = module(images), module.matrices(images), module.restore(images, images)
    for ours, exact, tolerance in zip(found, expected, (2, 1e-3, 2), strict=True):
        torch.testing.assert_close(ours.float(), exact, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_network_in_half_precision_gets_the_same_poses(aligner, dtype):
    images = torch.nn.functional.interpolate(batch(parts(2, seed=4)[0]), (1001, 1001), mode="bilinear").to(dtype)
    network = torch.nn.Sequential(aligner.module(), torch.nn.Conv2d(1, 1, 1)).to(dtype)
    assert network(images).dtype == dtype
    torch.testing.assert_close(network[0].matrices(images), aligner.module().matrices(images.float()))


def test_it_starts_on_the_cpu_and_follows_to(aligner):
    module = aligner.module()
    assert {each.device.type for each in module.state_dict().values()} == {"cpu"}
    assert {each.device.type for each in module.to("meta", torch.float16).buffers()} == {"meta"}


def test_a_model_file_holds_no_copies_of_its_sample(model, samples, tmp_path):
    older = samples / "model-4-exact.safetensors"
    assert "0.examples.images" in safetensors.numpy.load_file(older)
    congeal.load(older).save(tmp_path / "again")
    for path in model, tmp_path / "again":
        assert [name for name in safetensors.numpy.load_file(path) if ".examples." in name] == ["0.examples.poses"]


def test_an_encoder_is_trained_on_the_images_that_are_given(model, monkeypatch):
    seen, (images, poses) = [], parts(5, seed=12)
    monkeypatch.setattr(learning, "train_encoder", lambda grey, found, *_: seen.append((len(grey), found)) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        congeal.load(model).module([*images, np.zeros((128, 128), np.uint8)])
    pixels = np.array([[64, 0, 63.5], [0, 64, 63.5], [0, 0, 1]])
    assert seen[0][0] == 5 and spread(list(np.linalg.inv(pixels @ seen[0][1].double().numpy())), poses) < 0.02
