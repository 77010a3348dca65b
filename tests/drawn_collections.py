"""Drawn collections that need more than a template of gradients. The frozen models were fitted on these."""

import cv2
import numpy as np
from drawn import clouds, draw, hook, move, parts, similarity

SIDE = 256
SPOTS = np.random.default_rng(0).uniform((-60, -34), (60, 34), (60, 2))
_TRUCK = [(-60, -26), (18, -26), (18, -12), (42, -12), (60, 4), (60, 20), (-60, 20)]
_WINDOW = [(24, -7), (40, -7), (52, 4), (24, 4)]


def fixed_camera_frames(count, seed):
    """A small hook that moves over one background, in changing light; and its poses."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((240, 320))
    poses = [similarity(rng.uniform(-180, 180), 0.45, rng.uniform((30, 30), (290, 210))) for _ in range(count)]
    inside = [hook(*move(np.linalg.inv(pose), np.c_[x.ravel(), y.ravel()]).T).reshape(x.shape) for pose in poses]
    ground = 110 + clouds(3, (320, 240), 5) / 2
    frames = [ground * (1 - 0.8 * np.clip(0.5 - 0.45 * each, 0, 1)) * rng.uniform(0.8, 1.05) for each in inside]
    return [(frame + rng.normal(0, 1.5, x.shape)).astype(np.uint8) for frame in frames], poses


def facing_both_ways(count, seed=0):
    """Hooks, of which every third is mirrored; and their poses."""
    rng, poses = np.random.default_rng(seed), parts(count, seed)[1]
    poses = [pose @ np.diag([1, -1 if index % 3 == 1 else 1, 1]) for index, pose in enumerate(poses)]
    return [draw(rng, pose) for pose in poses], poses


def texture(rng, kind):
    """A picture of 320x240 pixels, with one of six patterns in two random colours."""
    y, x = np.indices((240, 320))
    turned = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi)) / rng.uniform(2, 4)
    seed = rng.integers(2**32)
    pattern = [
        np.sin(turned.real) > 0,
        clouds(seed, (320, 240), 12) / 255,
        np.sin(turned.real / 2) * np.sin(turned.imag / 2) > 0,
        clouds(seed, (320, 240), 1) / 255,
        np.sin(turned.real) + np.sin(turned.imag) > 1.2,
        clouds(seed, (320, 240), 4) > 128,
    ][kind % 6][..., None]
    return (pattern * rng.uniform(30, 130, 3) + (1 - pattern) * rng.uniform(150, 255, 3)).astype(np.uint8)


def trucks_in_clutter(count, seed=0, mirrored=()):
    """Trucks of any colour on many textures; and their poses. Those at the indices `mirrored` face left."""
    rng, images, poses = np.random.default_rng(seed), [], []
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 32)).view(float).reshape(-1, 2)
    for index in range(count):
        pose = similarity(rng.uniform(-20, 20), rng.uniform(0.9, 1.5), rng.uniform((90, 60), (230, 180)))
        pose = pose @ np.diag([-1 if index in mirrored else 1, 1, 1])
        image, shapes = texture(rng, index), [(_TRUCK, rng.uniform(0, 220, 3).tolist()), (_WINDOW, (200, 230, 255))]
        for x in -36, 36:
            shapes += [(13 * circle + (x, 20), (20, 20, 20)), (6 * circle + (x, 20), (200, 200, 200))]
        for outline, colour in shapes:
            corners = [np.round(16 * move(pose, outline)).astype(np.int32)]
            cv2.fillPoly(image, corners, colour, cv2.LINE_AA, shift=4)
            cv2.polylines(image, corners, True, (0, 0, 0), 2, cv2.LINE_AA, shift=4)
        images.append(image)
        poses.append(pose)
    return images, poses


def plate(pose, rng, slide=0.0):
    """A plate with a hook and spots on it. Its right half is `slide` further along, as if mounted inexactly."""
    y, x = np.indices((SIDE, SIDE))
    x, y = move(np.linalg.inv(pose), np.c_[x.ravel(), y.ravel()]).T
    x = np.where(x > -15, x - slide, x)
    spots = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / 8) for a, b in SPOTS)
    edge = np.maximum(abs(x) - 70, abs(y) - 42)
    light = 0.15 + 0.6 / (1 + np.exp(edge.clip(-30, 30))) - 0.3 / (1 + np.exp(hook(x, y).clip(-30, 30))) - 0.15 * spots
    levels = 255 * light.clip(0.01) ** rng.uniform(0.8, 1.2) + rng.normal(0, 1, x.shape)
    return levels.clip(0, 255).astype(np.uint8).reshape(SIDE, SIDE)


def plates(count, seed=0, slide=0.0, mirrored=()):
    rng = np.random.default_rng(seed)
    poses = [similarity(rng.uniform(-180, 180), 1, rng.uniform(115, 140, 2)) for _ in range(count)]
    poses = [pose @ np.diag([1, -1 if index in mirrored else 1, 1]) for index, pose in enumerate(poses)]
    return [plate(pose, rng, rng.uniform(-slide, slide)) for pose in poses], poses


def left_end(pose):
    y, x = np.indices((SIDE, SIDE))
    x, y = move(np.linalg.inv(pose), np.c_[x.ravel(), y.ravel()]).T.reshape(2, SIDE, SIDE)
    return (abs(x + 50) < 26) & (abs(y) < 48)
