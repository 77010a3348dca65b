"""Every public function documents its parameters and its result, and has an example that runs."""

import doctest
import inspect
import re
import shutil

import numpy as np
import pytest
import torch
from drawn import save_all
from faulty import hooks
from skimage import data, io

import congeal
import congeal.nn
from congeal.collection.module import AlignerModule

PYTORCH_HOOKS = "forward", "extra_repr"


def public():
    """The functions, the classes and the methods that they define themselves."""
    for module in congeal, congeal.nn:
        for name in module.__all__:
            each = getattr(module, name)
            if inspect.isfunction(each):
                yield each
            elif inspect.isclass(each) and not issubclass(each, Exception):
                own = [member for member in vars(each) if member[0] != "_" and member not in PYTORCH_HOOKS]
                yield from [each, *filter(inspect.isroutine, (getattr(each, member) for member in own))]
    yield from (AlignerModule.matrices, AlignerModule.restore)


PUBLIC = {each.__qualname__: each for each in public()}
# Users get these, and do not construct them.
RESULTS = (
    "Aligner", "Alignment", "Comparison", "Copies", "Copy", "Deformation", "Inspection", "Inspections", "Inspector",
    "Mosaic", "NearMiss", "Region", "Strain", "VolumeTransform",
)  # fmt: skip


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in RESULTS])
def test_the_parameters_and_the_result_are_documented(name):
    text, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    arguments = "".join(re.findall(r"^Args:\n(.*?)\n\n", text, re.DOTALL | re.MULTILINE))
    expected = [each for each in signature.parameters if each not in ("self", "args", "kwargs")]
    assert re.findall(r"^    (\w+):", arguments, re.MULTILINE) == expected
    assert ("Returns:" in text) == (signature.return_annotation not in (None, "None"))
    assert ">>> " in text


@pytest.fixture(scope="module")
def example_files(aligned, model, tmp_path_factory):
    from transformers import ViTConfig, ViTModel

    home = tmp_path_factory.mktemp("examples")
    shutil.copytree(aligned[0], home / "parts")
    shutil.copy(model, home / "parts.safetensors")
    good = save_all(home / "good", hooks(12)[0])
    congeal.Inspector.fit(good, features="gradients").save(home / "good.safetensors")
    tiny = ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, image_size=32)
    ViTModel(tiny, add_pooling_layer=False).save_pretrained(home / "my-vit")
    return home


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From transformers' imports.
def test_the_examples_give_what_they_show(example_files, monkeypatch, brief_training):
    monkeypatch.chdir(example_files)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for name, each in PUBLIC.items():
        names = {"congeal": congeal, "np": np, "torch": torch, "data": data, "io": io}
        runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(each), names, name, None, 0))
    assert runner.failures == 0 < runner.tries
