"""The plugin in a real viewer, on a virtual screen."""

import os
import shutil
import subprocess
import threading
import time

import dask.array
import numpy as np
import pytest
import tifffile
from drawn import clouds, congeal_command, move, save_all, similarity
from scenes import about_centre, scene, view
from solids import inner_gap, motion, solid, to_real, truth
from specimens import DRIFTS, gap, nuclei, stain, time_lapse, write_ome

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")  # napari's own.


@pytest.fixture(scope="session")
def screen(tmp_path_factory):
    """It ends with its last client."""
    if shutil.which("Xvfb") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Xvfb")
    words = ["Xvfb", "-displayfd", "1", "-terminate", "-nolisten", "tcp", "-screen", "0", "1280x900x24"]
    server = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    settings = {"DISPLAY": f":{server.stdout.readline().strip()}", "QT_QPA_PLATFORM": "xcb"}
    os.environ.update(settings, NAPARI_CONFIG=str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
    return server


@pytest.fixture
def viewer(screen):
    import napari

    yield (viewer := napari.Viewer())
    viewer.close()


def widget_of(viewer, name):
    return viewer.window.add_plugin_dock_widget("congeal", name)[1]


def wait_until(condition):
    from qtpy.QtWidgets import QApplication

    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        QApplication.processEvents()
        time.sleep(0.005)


def run(widget):
    widget.runner.start.click()
    wait_until(widget.runner.start.isEnabled)
    return widget.runner.message.text()


def on_screen(viewer, layer):
    for each in viewer.layers:
        each.visible = each is layer
    return viewer.screenshot(flash=False)[..., 0].astype(float)


def test_a_layer_of_another_pixel_size_lands_on_the_reference_with_its_labels_and_points(viewer):
    pose = about_centre(20, shift=(6, -4)) @ similarity(zoom=0.5)
    reference = viewer.add_image(view(scene()), name="fixed", scale=(2, 2), translate=(300, -50))
    moving = viewer.add_image(
        view(scene(), pose, (480, 400)), name="<b>moving", contrast_limits=reference.contrast_limits
    )
    labels = viewer.add_labels(7 * (moving.data > 128), name="cells")
    points = viewer.add_points([[50, 100]], name="marks", scale=(2, 2), features={"kind": ["a"]})
    widget = widget_of(viewer, "Register two layers")
    widget.transform.value, widget.others.value = "rigid", [labels, points]
    assert run(widget).startswith("Aligned")
    image, cells, marks = (viewer.layers[f"{each.name} aligned"] for each in (moving, labels, points))
    assert marks.data_to_world(marks.data[0]) == pytest.approx(
        move(pose, [[200, 100]])[0, ::-1] * 2 + (300, -50), abs=0.1
    )
    assert list(marks.features["kind"]) == ["a"]
    assert set(np.unique(cells.data)) == {0, 7}
    assert ((cells.data > 0) == (reference.data > 128))[50:-50, 50:-50].mean() > 0.97
    ours, theirs = on_screen(viewer, image), on_screen(viewer, reference)
    shown = (ours > 0) & (theirs > 0)
    assert shown.sum() > 5000 and np.corrcoef(ours[shown], theirs[shown])[0, 1] > 0.95


def test_a_tilted_volume_lands_on_the_reference_with_its_labels_and_points(viewer):
    pose, shape, steps = motion((12, -9, 40)), (48, 52, 27), (1, 1, 1.5)
    viewer.add_image(solid(None, shape, steps), name="fixed", scale=steps[::-1])
    moving = viewer.add_image(solid(pose, shape, steps), name="moving", scale=steps[::-1])
    labels = viewer.add_labels(7 * (moving.data > 5000), name="cells", scale=steps[::-1])
    points = viewer.add_points([[10, 20, 30]], name="marks", scale=steps[::-1])
    widget = widget_of(viewer, "Register two layers")
    widget.transform.value, widget.others.value = "rigid", [labels, points]
    assert run(widget).startswith("Aligned")
    assert inner_gap(viewer.layers["moving aligned"].data, still := solid(None, shape, steps, noise=0)) < 0.08
    assert inner_gap(viewer.layers["cells aligned"].data, 7 * (still > 5000)) < 0.6
    true = truth(pose, shape, steps, to_real(shape, steps)) @ [30, 20, 10, 1]
    assert viewer.layers["marks aligned"].data[0] == pytest.approx(true[2::-1], abs=0.1)


def test_scales_in_different_units_are_compared_as_lengths(viewer):
    viewer.add_image(stain(0), scale=(0.5, 0.5), units=("um", "um"))
    viewer.add_image(stain(0, (3, 2)), name="later", scale=(500, 500), units=("nm", "nm"))
    assert run(widget_of(viewer, "Register two layers")).startswith("Aligned")
    assert gap(viewer.layers["later aligned"].data, stain(0)) < 0.02


def test_a_rejection_shows_its_remedy_and_adds_nothing(viewer):
    widget = widget_of(viewer, "Register two layers")
    assert "open an image first" in run(widget)
    viewer.add_image(clouds(0))
    other = viewer.add_image(clouds(1))
    assert "two different layers" in run(widget)
    widget.moving.value = other
    assert "What to try: check that both show the same place" in run(widget)
    assert len(viewer.layers) == 2


@pytest.mark.parametrize("lazy", [False, True])
def test_a_time_lapse_is_held_still_by_its_own_axes(viewer, lazy):
    movie = np.concatenate([time_lapse(), np.zeros((1, 12, 72, 80), np.uint16)]).swapaxes(0, 1)
    data = dask.array.from_array(movie) if lazy else movie
    viewer.add_image(data, name="movie", axis_labels=("z", "t", "y", "x"), scale=(3, 1, 0.5, 0.5))
    points = viewer.add_points([[5, 2, 20, 10]], name="marks", scale=(3, 1, 0.5, 0.5))
    widget = widget_of(viewer, "Hold a time-lapse still")
    widget.others.value = [points]
    message = run(widget)
    assert "Aligned 4 of 5 frames.\nFrame 4 stayed unmoved: the image is blank.\nWhat to try:" in message
    still = viewer.layers["movie aligned"]
    assert (isinstance(still.data, dask.array.Array), list(still.scale)) == (lazy, [3, 1, 0.5, 0.5])
    assert gap(np.asarray(still.data).swapaxes(0, 1)[:4], nuclei()) < 0.02
    x, y, z = DRIFTS[2]
    assert viewer.layers["marks aligned"].data[0] == pytest.approx([5 + z, 2, 20 + y, 10 + x], abs=0.03)


def test_smoothing_keeps_a_steady_pan(viewer):
    movie = np.array([stain(0, (3 * time, 0)) for time in range(6)])
    viewer.add_image(movie, name="movie")
    widget = widget_of(viewer, "Hold a time-lapse still")
    widget.smooth.value = 4
    assert "Aligned 6 of 6 frames" in run(widget)
    assert gap(viewer.layers["movie aligned"].data[5], movie[5]) < 0.02


def test_the_viewer_stays_alive_during_a_job_and_cancel_stops_it(viewer):
    gate, reads = threading.Event(), []

    def gated(block, block_id=None):
        reads.append(block_id[0])
        assert block_id[0] != 150 or gate.wait(120)
        return block

    frames = dask.array.from_array(np.array([clouds(0, (64, 64))] * 2000), (1, -1, -1))
    viewer.add_image(frames.map_blocks(gated, meta=frames._meta), contrast_limits=(0, 255))
    widget = widget_of(viewer, "Hold a time-lapse still")
    widget.runner.start.click()
    wait_until(lambda: widget.runner.bar.value() > 0)
    assert widget.runner.bar.isVisible() and not widget.runner.start.isEnabled()
    widget.runner.cancel.click()
    gate.set()
    wait_until(widget.runner.start.isEnabled)
    assert (widget.runner.message.text(), len(viewer.layers)) == ("Cancelled. Nothing was added.", 1)
    assert len(set(reads)) < 1000


def test_an_output_folder_opens_as_a_stack_with_its_rejections(viewer, aligned):
    from napari.utils.notifications import notification_manager

    (layer,) = viewer.open(aligned[1], plugin="congeal")
    assert len(layer.data) == 16
    assert np.asarray(layer.data).std(0).mean() < np.asarray(layer.data).std()
    assert any("What to try: if the folder" in each.message for each in notification_manager.records)


def test_merged_rounds_open_with_their_channels_scale_and_pyramid(viewer, tmp_path):
    first = write_ome(tmp_path / "a.ome.tif", np.array([stain(0), stain(1)]), "CYX", ["DAPI", "CD3"])
    second = write_ome(tmp_path / "b.ome.tif", np.array([stain(0, (3, 2)), stain(2, (3, 2))]), "CYX", ["DAPI", "CD8"])
    congeal_command("register", first, second, "--channel", "DAPI", "--merge", "-o", tmp_path / "out")
    layers = viewer.open(tmp_path / "out", plugin="congeal")
    assert [each.name.split(" ", 1)[1] for each in layers] == ["DAPI (a)", "CD3", "DAPI (b)", "CD8"]
    assert layers[3].multiscale and list(layers[3].scale) == [0.5, 0.5]
    assert gap(layers[3].data[0], stain(2)) < 0.02


def test_a_folder_of_frames_opens_as_one_movie(viewer, tmp_path):
    frames = [(stain(0, (shift, 0)) // 40).astype(np.uint8) for shift in (0, 2, 5)]
    congeal_command("register", save_all(tmp_path / "in", frames), "-o", tmp_path / "out")
    (layer,) = viewer.open(tmp_path / "out/run.json", plugin="congeal")
    assert layer.data.shape == (3, 128, 160) and gap(layer.data, frames[0], 8) < 0.03
    congeal_command("apply", tmp_path / "out", tmp_path / "in", "--labels", "-o", tmp_path / "masks")
    assert type(viewer.open(tmp_path / "masks", plugin="congeal")[0]).__name__ == "Labels"


@pytest.mark.parametrize("signs", [(-1, -1), (1, -1), (-1, 1)])
def test_a_layer_that_is_flipped_by_its_scale_lands_on_the_reference(viewer, signs):
    reference = viewer.add_image(stain(0)[:: signs[0]], scale=(signs[0], 1))
    viewer.add_image(stain(0, (3, 2))[:: signs[1]], name="later", scale=(signs[1], 1))
    assert run(widget_of(viewer, "Register two layers")).startswith("Aligned")
    assert gap(viewer.layers["later aligned"].data, reference.data) < 0.02


def test_a_carried_layer_is_taken_from_where_it_lies(viewer):
    viewer.add_image(stain(0))
    viewer.add_image(stain(0, (3, 2)), name="later")
    crop = viewer.add_labels(np.full((10, 10), 7), name="cell", translate=(40, 60))
    (widget := widget_of(viewer, "Register two layers")).others.value = [crop]
    assert run(widget).startswith("Aligned")
    assert np.argwhere(viewer.layers["cell aligned"].data == 7)[[0, -1]].tolist() == [[42, 63], [51, 72]]


@pytest.mark.parametrize("options", [{"photometric": "miniswhite"}, {"extratags": [(42113, "s", 0, "0")]}])
def test_outputs_that_are_inverted_or_have_no_data_open(viewer, tmp_path, options):
    frames = np.array([stain(0), stain(0, (3, 2))])
    tifffile.imwrite(tmp_path / "a.tif", frames, **{"photometric": "minisblack"} | options)
    congeal_command("register", tmp_path / "a.tif", "--reference-frame", 0, "-o", tmp_path / "out")
    (layer,) = viewer.open(tmp_path / "out", plugin="congeal")
    assert gap(layer.data, ~frames[0] if "photometric" in options else frames[0]) < 0.02
