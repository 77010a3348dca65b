"""`congeal.stitch`: the layout, the verdicts, the lens and the light."""

import numpy as np
import pytest
from drawn import move
from scipy import ndimage
from tiled import SIZE, grid_places, misses, pixels, scene, tiles_at

import congeal
from congeal.registration.mosaic import matching

PLACES = grid_places(4, 3)
TILES = tiles_at(PLACES)
STAGE = np.indices((3, 4))[::-1].reshape(2, -1).T
MIDDLE = (np.array(SIZE) - 1) / 2


def shifts(mosaic):
    return np.array([(each.transform if each.ok else each.best_guess).shift for each in mosaic.tiles])


def empty(seed):
    return np.random.default_rng(seed).normal(128, 1, SIZE[::-1]).astype(np.uint8)


def true_image(mosaic, places=PLACES, seed=0):
    return scene(pixels(mosaic.size) - np.median(shifts(mosaic) - places, axis=0), seed)


def inside(image):
    return image[12:-12, 12:-12].astype(float)


@pytest.mark.parametrize("seed", range(3))
def test_tiles_in_any_order_are_placed_within_their_stated_errors(seed):
    places = np.random.default_rng(seed).permutation(grid_places(4, 3, seed))
    mosaic = congeal.stitch(tiles_at(places, seed, noise=3))
    errors, offsets = np.array([each.error_px for each in mosaic.tiles]), shifts(mosaic) - places
    assert np.median(misses(shifts(mosaic), places)) < 0.03 and errors.max() < 0.2
    assert (np.linalg.norm(offsets - offsets[errors.argmin()], axis=1) <= errors).sum() >= 11
    assert all(isinstance(each.transform, congeal.Transform) for each in mosaic.tiles)
    assert np.abs(inside(mosaic.image) - inside(true_image(mosaic, places, seed))).mean() < 2.5


def test_large_tiles_may_overlap_by_a_twentieth():
    whole = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1100, 3200)), 2)
    places = np.array([[0, 9], [1045, 0], [2093, 40]])
    mosaic = congeal.stitch([whole[y : y + 1050, x : x + 1100] for x, y in places])
    assert mosaic.ok and misses(shifts(mosaic), places).max() < 0.05


def test_the_pairs_that_are_tried_grow_with_the_tiles_and_not_their_square(monkeypatch):
    tried, seam_of = [], matching.seam_of
    monkeypatch.setattr(matching, "seam_of", lambda *given: tried.append(0) or seam_of(*given))
    places = np.random.default_rng(0).permutation(grid_places(7, 6))
    assert congeal.stitch(tiles_at(places)).ok and len(tried) < 4 * len(places)


@pytest.mark.parametrize("axes", [[[1, 0], [0, 1]], [[0, -300], [250, 0]], [[-0.01, 0], [0, 0.01]]])
def test_an_empty_tile_takes_its_place_from_a_stage_of_any_axes_and_unit(axes):
    order = np.random.default_rng(0).permutation(12)
    tiles = [empty(0) if index == 3 else TILES[index] for index in order]
    mosaic = congeal.stitch(tiles, positions=STAGE[order] @ axes)
    (lone,) = [each for each in mosaic.tiles if not each.ok]
    assert lone is mosaic.tiles[list(order).index(3)] and "stage positions" in lone.note
    assert misses(shifts(mosaic), PLACES[order]).max() < 5


def test_the_order_of_a_snake_places_an_empty_tile():
    order = [0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11]
    mosaic = congeal.stitch([empty(0) if index == 7 else TILES[index] for index in order])
    assert "grid" in mosaic.tiles[4].note and misses(shifts(mosaic), PLACES[order]).max() < 5


def test_positions_that_are_wrong_are_overruled():
    swapped = STAGE[[11, *range(1, 11), 0]]
    for positions in swapped, np.random.default_rng(0).permutation(STAGE), 0 * STAGE:
        mosaic = congeal.stitch(TILES, positions=positions)
        assert mosaic.ok and misses(shifts(mosaic), PLACES).max() < 0.1


def test_a_foreign_tile_and_a_foreign_group_are_named_and_not_drawn():
    strangers = [*tiles_at(PLACES[:2], seed=1), *tiles_at(PLACES[:1], seed=2)]
    mosaic = congeal.stitch([*strangers, *TILES])
    assert [each.code for each in mosaic.tiles[:4]] == ["detached", "detached", "no_match", None]
    assert not any(each.best_guess for each in mosaic.tiles) and mosaic.size == congeal.stitch(TILES).size


def test_a_group_that_only_the_stage_joins_has_the_stages_error():
    places, stage = grid_places(6, 3, jitter=0.5), np.indices((3, 6))[::-1].reshape(2, -1).T
    tiles = [empty(i) if i % 6 == 3 else each for i, each in enumerate(tiles_at(places))]
    mosaic = congeal.stitch(tiles, positions=stage)
    offsets = shifts(mosaic) - places
    assert "no seam joins" in mosaic.tiles[5].note and mosaic.tiles[1].error_px < 0.2
    assert np.linalg.norm(offsets[5] - offsets[1]) < mosaic.tiles[5].error_px < 15


def test_a_group_on_a_rough_stage_has_only_a_guess():
    places, stage = grid_places(6, 3, jitter=3), np.indices((3, 6))[::-1].reshape(2, -1).T
    tiles = [empty(i) if i % 6 == 3 else each for i, each in enumerate(tiles_at(places))]
    mosaic = congeal.stitch(tiles, positions=stage)
    assert mosaic.tiles[5].code == "detached" and misses(shifts(mosaic), places).max() < 15


def with_marks(tile):
    tile = tile.copy()
    tile[96:102, 100:124] = 255  # A scale bar.
    tile[50:54, 60:64] //= 2  # Dust.
    return tile


def test_what_all_tiles_share_is_no_overlap():
    vignette = 1 - 0.4 * np.square((pixels() - MIDDLE) / 80).sum(2)
    pattern = np.random.default_rng(0).normal(0, 6, SIZE[::-1])
    apart = [
        with_marks((tiles_at(PLACES[:1], seed, light=vignette)[0] + pattern).astype(np.uint8)) for seed in range(6)
    ]
    with pytest.raises(congeal.AlignmentError, match="no two of the tiles match"):
        congeal.stitch(apart)


def test_a_scale_bar_gives_way_to_the_neighbours_pixels():
    mosaic = congeal.stitch(list(map(with_marks, TILES)))
    x, y = mosaic.tiles[0].transform.apply([100, 96]).round().astype(int)
    bar = np.s_[y : y + 6, x : x + 24]
    assert mosaic.ok and np.abs(mosaic.image[bar] - true_image(mosaic)[bar]).mean() < 3


@pytest.mark.parametrize("period", [12, 40])
def test_a_repeating_pattern_gives_no_wrong_place(period):
    cell = scene(pixels((period, period)))
    whole = np.tile(cell, (500 // period, 500 // period))
    places = (PLACES + 8).round().astype(int)
    rng = np.random.default_rng(0)
    tiles = [(whole[y : y + 112, x : x + 128] + rng.normal(0, 2, (112, 128))).astype(np.uint8) for x, y in places]
    with pytest.raises(congeal.AlignmentError, match="repeating"):
        congeal.stitch(tiles)


def test_a_lens_is_measured_and_taken_out():
    size, middle = (200, 160), np.array([99.5, 79.5])

    def lens(points):
        return points + 3 * (units := (points - middle) / 128) * np.square(units).sum(-1, keepdims=True)

    places = grid_places(3, 3, size=size, overlap=50)
    mosaic = congeal.stitch(tiles_at(places, size=size, lens=lens))
    points = pixels(size)[::20, ::20].reshape(-1, 2)
    offsets = np.array(
        [each.transform.apply(points) - lens(points) - at for each, at in zip(mosaic.tiles, places, strict=True)]
    )
    assert np.abs(offsets - np.median(offsets, axis=(0, 1))).max() < 0.3
    truth = scene(pixels(mosaic.size) - np.median(offsets, axis=(0, 1)))
    assert np.abs(inside(mosaic.image) - inside(truth)).mean() < 2


def test_intensities_are_kept_unless_the_shading_is_to_be_taken_out():
    light = 1 - 0.3 * np.square((pixels() - MIDDLE - (10, 0)) / 80).sum(2)
    tiles = tiles_at(PLACES, light=light)
    kept, flat = congeal.stitch(tiles), congeal.stitch(tiles, flatten=True)
    x, y = kept.tiles[5].transform.apply([64, 56]).round().astype(int)
    assert kept.image[y - 8 : y + 8, x - 8 : x + 8].mean() == pytest.approx(tiles[5][48:64, 56:72].mean(), abs=2)
    before, after = (inside(each.image) / inside(true_image(each)) for each in (kept, flat))
    assert after.std() < 0.02 < 0.05 < before.std() and after.mean() == pytest.approx(light.mean(), abs=0.02)


def test_hand_held_photos_are_joined_with_their_exposures_matched():
    rng, size, truths, photos = np.random.default_rng(0), (240, 180), [], []
    for x, y in grid_places(3, 2, size=size, overlap=90):
        truths.append(
            np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])
            + rng.normal(size=(3, 3)) * [[0.03, 0.03, 0]] * [[1], [1], [0.003]]
        )
        points = move(truths[-1], pixels(size).reshape(-1, 2)).reshape(180, 240, 2)
        photos.append((scene(points)[..., None] * rng.uniform(0.7, 1.1) * [1, 0.9, 0.8]).round().astype(np.uint8))
    mosaic, probes = congeal.stitch(photos, transform="homography"), pixels(size)[::40, ::40].reshape(-1, 2)
    from_scene = mosaic.tiles[1].transform.matrix @ np.linalg.inv(truths[1])
    for tile, truth in zip(mosaic.tiles, truths, strict=True):
        assert tile.transform.apply(probes) == pytest.approx(move(from_scene @ truth, probes), abs=0.5)
    truth = scene(move(np.linalg.inv(from_scene), pixels(mosaic.size).reshape(-1, 2)))
    ratios = (mosaic.image[..., 0].ravel() / truth)[mosaic.image[..., 0].ravel() > 0]
    assert np.ptp(np.quantile(ratios, [0.05, 0.95])) < 0.05


def test_channels_and_planes_follow_the_matched_channel():
    stacks = [np.array([[tile, 255 - tile], [0 * tile + 7, tile // 2]]) for tile in TILES]
    mosaic = congeal.stitch(stacks, axes="ZCYX", channel=0)
    assert mosaic.image.shape == (2, 2, *mosaic.size[::-1]) and (inside(mosaic.image[1, 0]) == 7).all()
    assert np.abs(inside(mosaic.image[0, 1]) - inside(255 - true_image(mosaic))).mean() < 1.5


def test_a_limit_on_the_error_rejects():
    assert {each.code for each in congeal.stitch(TILES, max_error=1e-3).tiles} >= {"imprecise"}


@pytest.mark.parametrize(
    ("tiles", "options", "words"),
    [
        (TILES[:1], {}, "only one tile"),
        ([TILES[0], np.dstack([TILES[1]] * 3)], {}, "differ in their channels"),
        ([*TILES, *(each // 2 for each in TILES)], {}, "same place"),
        ([each[:20] for each in TILES], {}, "too small"),
        (TILES, {"positions": STAGE[:3]}, "each of the 12"),
        (TILES, {"transform": "nonrigid"}, "transform"),
        (TILES, {"channel": 3}, "channel"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tiles, options, words):
    with pytest.raises(congeal.InputError, match=words):
        congeal.stitch(tiles, **options)
