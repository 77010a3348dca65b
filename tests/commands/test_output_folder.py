import errno
import shutil

import pytest
from drawn import by_name, clouds, congeal_command, parts, records_of, refusal, save_all
from filelock import FileLock
from PIL import Image

from congeal.runs import output


@pytest.fixture
def folder(tmp_path):
    return save_all(tmp_path / "in", parts(6, seed=4)[0])


@pytest.fixture
def align(folder, model, tmp_path):
    return lambda *more, out=tmp_path / "out": congeal_command(
        "align", folder, "--model", model, "--fast", "-o", out, *more
    )


def stamps(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "images").iterdir()}


def test_the_same_command_redoes_only_what_changed(align, folder, tmp_path):
    out = tmp_path / "out"
    align()
    before = stamps(out)
    shutil.copyfile(folder / "5.png", folder / "0.png")
    Image.fromarray(clouds(0)).save(folder / "1.png")
    (out / "images/2.png").write_bytes(b"torn")
    with (out / ".congeal/journal.jsonl").open("ab") as journal:
        journal.write(b'{"name": "3.p')
    assert align().exit_code == 3
    after = stamps(out)
    assert {name for name in before if after.get(name) != before[name]} == {"0.png", "1.png", "2.png"}
    assert "1.png" not in after
    (folder / "1.png").unlink()
    assert align().exit_code == 0
    assert len(records_of(out)) == 5


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 1)])
def test_a_stopped_run_carries_on(align, tmp_path, monkeypatch, fault, code):
    write = output.write_whole

    def failing(path, content):
        if path.name == "4.png":
            raise fault
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(output, "write_whole", failing)
        assert "the same command carries on" in refusal(align(), code)
    kept = stamps(tmp_path / "out")["0.png"]
    assert align().exit_code == 0
    assert stamps(tmp_path / "out")["0.png"] == kept
    assert len(records_of(tmp_path / "out")) == 6


def test_other_settings_need_overwrite_which_removes_only_congeals_files(align, tmp_path):
    out = tmp_path / "out"
    align()
    (out / "images/mine.png").write_text("mine")
    assert "another format" in refusal(align("--format", "jpeg"))
    assert align("--format", "jpeg", "--overwrite").exit_code == 0
    assert set(stamps(out)) == {"mine.png", *(f"{i}.png.jpg" for i in range(6))}


def test_a_foreign_folder_needs_overwrite(align, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.safetensors").write_text("mine")
    assert "did not make" in refusal(align())
    assert align("--overwrite").exit_code == 0
    assert (tmp_path / "out/model.safetensors").read_text() == "mine"


def test_overwrite_spares_the_model_that_it_reads(aligned, folder, tmp_path):
    out = shutil.copytree(aligned[1], tmp_path / "out")
    assert (
        congeal_command("align", folder, "--model", out / "model.safetensors", "-o", out, "--overwrite").exit_code == 0
    )
    assert (out / "model.safetensors").exists()


def test_outputs_inside_the_input_are_never_read_back(align, folder):
    for name in "first", "first", "second":
        align(out=folder / name)
        assert len(by_name(folder / name)) == 6


def test_a_locked_folder_is_left_alone(align, tmp_path):
    align()
    with FileLock(tmp_path / "out/.congeal/lock"):
        assert "another congeal" in refusal(align("--overwrite"), 1)
    assert len(stamps(tmp_path / "out")) == 6
