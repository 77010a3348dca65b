"""Each loader on a few images, written here in its makers' format."""

import gzip
import struct

import numpy as np
import pytest
import scipy.io
from PIL import Image

from experiments.papers.datasets import load

COLOUR = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
LABELS = [1, 0, 1]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, "PPM" if path.suffix == ".ppm" else "PNG")
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def mnist(home):
    for split in "train", "t10k":
        put(
            home / f"{split}-images-idx3-ubyte.gz",
            gzip.compress(struct.pack(">4I", 2051, 3, 32, 32) + COLOUR[..., 0].tobytes()),
        )
        put(home / f"{split}-labels-idx1-ubyte.gz", gzip.compress(struct.pack(">2I", 2049, 3) + bytes(LABELS)))


def svhn(home):
    for split in "train", "test":
        scipy.io.savemat(
            home / f"{split}_32x32.mat", {"X": COLOUR.transpose(1, 2, 3, 0), "y": np.uint8([[1], [10], [1]])}
        )


def cifar(home):
    for name in "data_batch_1.bin", "test_batch.bin":
        put(home / name, b"".join(bytes([LABELS[i]]) + COLOUR[i].transpose(2, 0, 1).tobytes() for i in range(3)))


def gtsrb(home):
    table = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\r\n"
    table += "".join(f"{i}.ppm;32;32;0;0;31;31;{LABELS[i]}\r\n" for i in range(3))
    put(home / "Final_Training/Images/00000/GT-00000.csv", table)
    put(home / "GT-final_test.csv", table)
    for i in range(3):
        put(home / f"Final_Training/Images/00000/{i}.ppm", COLOUR[i])
        put(home / f"Final_Test/Images/{i}.ppm", COLOUR[i])


def tiny_imagenet(home):
    put(home / "wnids.txt", "n1\nn0\n")
    put(home / "val/val_annotations.txt", "".join(f"{i}.JPEG\tn{LABELS[i]}\t0\t0\t9\t9\n" for i in range(3)))
    for i in range(3):
        put(home / f"train/n{LABELS[i]}/images/{i}.JPEG", COLOUR[i])
        put(home / f"val/images/{i}.JPEG", COLOUR[i])


def celeba(home):
    put(home / "list_eval_partition.txt", "".join(f"{i % 3}.jpg {i // 3}\n" for i in range(9)))
    for i in range(3):
        put(home / f"img_align_celeba/{i}.jpg", COLOUR[i])


def strips(home):
    for split in "train", "test":
        put(home / f"{split}-00.png", np.vstack(COLOUR[:2]))
        put(home / f"{split}-01.png", COLOUR[2])
        put(home / f"{split}-labels.txt", "1\n0\n1\n")


def class_folders(home):
    for split in "train", "test":
        for i in range(3):
            put(home / split / "ab"[LABELS[i]] / f"{i}.png", COLOUR[i])


def loaded(home, split):
    images, labels = load(home, split)
    pixels = ((images.permute(0, 2, 3, 1) + 1) * 127.5).round().byte().numpy()
    return sorted(zip((image.tobytes() for image in pixels), labels.tolist(), strict=True))


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("write", [mnist, svhn, cifar, gtsrb, tiny_imagenet, celeba, strips, class_folders])
def test_every_image_comes_back_with_its_label(tmp_path, write, split):
    write(tmp_path)
    images, labels = COLOUR[..., 0] if write is mnist else COLOUR, [0] * 3 if write is celeba else LABELS
    assert loaded(tmp_path, split) == sorted(zip((image.tobytes() for image in images), labels, strict=True))


def test_the_scenes_hold_out_every_fifth(tmp_path):
    put(tmp_path / "train.csv", "image_name,label\n" + "".join(f"{i % 3}.jpg,{i}\n" for i in range(5)))
    for i in range(3):
        put(tmp_path / f"train/{i}.jpg", COLOUR[i])
    assert loaded(tmp_path, "test") == [(COLOUR[1].tobytes(), 4)]
    assert len(loaded(tmp_path, "train")) == 4
