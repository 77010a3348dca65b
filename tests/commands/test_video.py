"""Outputs are read back with OpenCV, which did not write them."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from drawn import congeal_command, records_of, refusal, save_all, similarity
from scenes import eight_bit, scene, view
from specimens import gap, shifts_in

RATE, SIZE = Fraction(30000, 1001), (128, 96)
SHAKE = np.random.default_rng(0).uniform(-3, 3, (48, 2)) * (np.arange(48) > 0)[:, None]


def frames_at(places, seed=0):
    return [eight_bit(view(scene(seed, 8), similarity(shift=place), SIZE)) for place in places]


def write_video(path, frames, codec="libx264", rotation=0, sound=False):
    with av.open(path, "w") as file:
        video = file.add_stream(
            codec, RATE, {"qmax": "2"} if codec == "mjpeg" else {"crf": "8"}, width=SIZE[0], height=SIZE[1]
        )
        video.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            video.set_display_rotation(rotation)
        audio = file.add_stream("aac", 8000, layout="mono") if sound else None
        for frame in [*(av.VideoFrame.from_ndarray(each, "gray") for each in frames), None]:
            file.mux(video.encode(frame))
        if audio:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(3200, dtype="f4"))[None], "fltp", "mono")
            tone.sample_rate = 8000
            file.mux([*audio.encode(tone), *audio.encode(None)])
    return path


def played(path):
    """The grey frames as a player shows them, and their rate."""
    player, frames = cv2.VideoCapture(str(path)), []
    while (frame := player.read()[1]) is not None:
        frames.append(frame[..., 1])
    return np.array(frames), player.get(cv2.CAP_PROP_FPS)


def sound_of(path):
    with av.open(path) as file:
        return [bytes(packet) for packet in file.demux(audio=0) if packet.size]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mjpeg"), ("a.webm", "libvpx-vp9")])
def test_a_video_is_held_still_at_its_own_frame_rate(tmp_path, name, codec):
    path = write_video(tmp_path / name, frames_at(SHAKE[:10]), codec)
    assert congeal_command("register", path, "-o", tmp_path / "out").exit_code == 0
    assert shifts_in(records_of(tmp_path / "out"))[:, :2] == pytest.approx(SHAKE[:10], abs=0.06)
    frames, rate = played(tmp_path / "out/images" / name)
    assert (len(frames), rate) == (10, pytest.approx(RATE, 1e-3))
    assert gap(frames, played(path)[0][0]) < 0.06


def test_a_phones_rotation_and_sound_are_kept(tmp_path):
    path = write_video(tmp_path / "in.mov", frames_at(SHAKE[:10]), rotation=90, sound=True)
    assert congeal_command("register", path, "-o", tmp_path / "out").exit_code == 0
    assert shifts_in(records_of(tmp_path / "out"))[:, :2] == pytest.approx(SHAKE[:10, ::-1] * [1, -1], abs=0.05)
    frames, _ = played(tmp_path / "out/images/in.mov")
    assert frames.shape == (10, *SIZE)
    assert gap(frames, played(path)[0][0]) < 0.06
    assert sound_of(tmp_path / "out/images/in.mov") == sound_of(path) != []


def test_smoothing_removes_the_shake_and_keeps_a_pan_that_leaves_the_first_view(tmp_path):
    pan = np.arange(48)[:, None] * [4.0, 0]
    path = write_video(tmp_path / "in.mp4", frames_at(pan + SHAKE))
    assert congeal_command("register", path, "--smooth", "1", "-o", tmp_path / "out").exit_code == 0
    steps = np.diff(pan + SHAKE - shifts_in(records_of(tmp_path / "out"))[:, :2], axis=0)
    assert steps == pytest.approx(np.diff(pan, axis=0), abs=0.3)


def test_smoothing_does_not_reach_across_a_cut(tmp_path):
    path = write_video(tmp_path / "in.mp4", frames_at([(0, 0)] * 8) + frames_at([(0, 0)] * 8, seed=1))
    assert congeal_command("register", path, "--smooth", "1", "-o", tmp_path / "out").exit_code == 0
    assert np.abs(shifts_in(records_of(tmp_path / "out"))).max() < 0.05


def test_smoothing_needs_a_frame_rate_and_a_time(tmp_path):
    words = "register", save_all(tmp_path / "in", frames_at(SHAKE[:3])), "-o", tmp_path / "out", "--smooth"
    assert "needs a frame rate" in refusal(congeal_command(*words, "1"))
    assert "over 0" in refusal(congeal_command(*words, "0"))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mjpeg"), ("a.mkv", "libx264")])
def test_a_video_that_was_cut_short_is_named(tmp_path, name, codec):
    path = write_video(tmp_path / name, frames_at(SHAKE), codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut short" in refusal(congeal_command("register", path, "-o", tmp_path / "out"))


def test_a_playlist_with_a_videos_name_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", frames_at(SHAKE[:3]))
    (tmp_path / "in.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert "unsupported" in refusal(congeal_command("register", tmp_path / "in.mp4", "-o", tmp_path / "out"))


def write_clip(path, codec, pixels, options=(), times=range(0, 400, 40), tags=(), streams=1):
    """Colour frames with a transparent stripe, if the pixel format has alpha."""
    with av.open(path, "w") as file:
        file.metadata.update(tags)
        videos = [file.add_stream(codec, 25, dict(options), width=SIZE[0], height=SIZE[1]) for _ in range(streams)]
        for video in videos:
            video.pix_fmt, video.codec_context.time_base = pixels, Fraction(1, 1000)
        for time, grey in zip(times, frames_at(SHAKE[: len(times)]), strict=True):
            opacity = np.broadcast_to(np.uint8(255) * (np.arange(SIZE[0]) > 20), grey.shape)
            frame = av.VideoFrame.from_ndarray(np.dstack([grey, grey // 2, 255 - grey, opacity]), "rgba")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            file.mux([packet for video in videos for packet in video.encode(frame)])
        file.mux([packet for video in videos for packet in video.encode(None)])
    return path


def stabilised(path, *options):
    result = congeal_command("register", path, "--reference-frame", 0, *options, "-o", out := path.with_name("out"))
    assert result.exit_code == 0, result.output
    return out / "images" / path.name


def first_planes(path):
    with av.open(path) as file:
        frame = next(file.decode(video=0))
        return frame.format.name, frame.reformat(format="rgba64le").to_ndarray()


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mkv", "ffv1", "yuv420p"),
        ("a.mkv", "ffv1", "yuva422p10le"),
        ("a.mkv", "ffv1", "gbrp12le"),
        ("a.mov", "jpeg2000", "gray16le"),
        ("a.mov", "png", "rgba"),
        ("a.mov", "qtrle", "argb"),
        ("a.mkv", "rawvideo", "yuyv422"),
    ],
)
def test_the_unmoved_frame_of_a_lossless_video_keeps_every_value(tmp_path, name, codec, pixels):
    path = write_clip(tmp_path / name, codec, pixels)
    (own, before), (written, after) = first_planes(path), first_planes(stabilised(path))
    shown = before[..., 3] > 0
    assert own == written and np.array_equal(before[shown], after[shown]) and not after[~shown, 3].any()


def test_hdr_a_time_code_and_a_varying_rate_are_kept(tmp_path):
    light = "log-level=none:transfer=smpte2084:max-cll=1000,400:master-display=G(1,2)B(3,4)R(5,6)WP(7,8)L(90000,10)"
    times, tags = [0, 33, 66, 75, 133], {"timecode": "01:02:03:04"}
    path = write_clip(tmp_path / "a.mp4", "libx265", "yuv420p10le", {"x265-params": light, "crf": "10"}, times, tags)
    found = []
    for each in path, stabilised(path):
        with av.open(each) as file:
            frames = list(file.decode(video=0))
            sides = [bytes(frames[0].side_data[name]) for name in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL")]
            found.append(
                (sides, frames[0].color_trc, file.streams.video[0].metadata["timecode"], [each.time for each in frames])
            )
    assert found[0] == found[1]


@pytest.mark.parametrize("options", [(), ("--keep-location",)])
def test_a_second_stream_is_copied_and_a_position_only_on_request(tmp_path, options):
    path = write_clip(tmp_path / "a.mkv", "ffv1", "gray", tags={"location": "+52.5+013.4/", "title": "Pond"}, streams=2)
    with av.open(path) as before, av.open(stabilised(path, *options)) as after:
        assert [bytes(each) for each in before.demux(video=1)] == [bytes(each) for each in after.demux(video=1)]
        assert (after.metadata["title"], "LOCATION" in after.metadata) == ("Pond", bool(options))
    assert "copied unmoved" in records_of(tmp_path / "out")[0]["note"]


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "ffv1"), ("a.avi", "mjpeg")])
def test_a_video_with_a_hole_is_refused(tmp_path, name, codec):
    content = (path := write_video(tmp_path / name, frames_at(SHAKE), codec)).read_bytes()
    start, length = len(content) // 2, len(content) // 10
    path.write_bytes(content[:start] + bytes(length) + content[start + length :])
    assert "damaged" in refusal(congeal_command("register", path, "-o", tmp_path / "out"))


def test_frames_that_an_edit_list_hides_are_not_missed(tmp_path):
    with (
        av.open(write_video(tmp_path / "whole.mp4", frames_at(SHAKE))) as source,
        av.open(tmp_path / "a.mp4", "w") as file,
    ):
        copy = file.add_stream_from_template(video := source.streams.video[0])
        hidden = int(30 / RATE / video.time_base)
        for packet in [each for each in source.demux(video) if each.size]:
            packet.pts, packet.dts, packet.stream = packet.pts - hidden, packet.dts - hidden, copy
            file.mux(packet)
    assert len(played(stabilised(tmp_path / "a.mp4"))[0]) == 18
