"""Seeded properties of congeal's own parsers: what was written is read back, and damage gives a clear error."""

import csv
import io
import random
from contextlib import closing, suppress

import numpy as np
import pytest

import congeal
from congeal.geometry.transform import Transform
from congeal.io.models import read_model, write_model
from congeal.io.points import read_points
from congeal.io.results.journal import Checksum, Entry, Journal
from congeal.io.results.records import Record

SEEDS = pytest.mark.parametrize("seed", range(8))


def text(rng):
    return "a" + "".join(rng.choices("ab1 ,;|\t\"'.µ日\n", k=rng.randrange(8))) + "z"


def damaged(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        content[at : at + rng.choice([0, 1, 1, 20])] = rng.choices(b'\0\n\r",;.-e19{}[]:\xff', k=rng.randrange(3))
    return bytes(content)


def table(rng):
    """A table in a random dialect, and its rows."""
    delimiter, names = rng.choice(",;\t|"), rng.sample(["x", "y", "file", "frame", "remark"], 5)
    decimal = "." if delimiter == "," else rng.choice(".,")
    rows = [
        {
            "x": rng.randint(-(10**6), 10**6) / 16,
            "y": rng.randint(0, 999) / 8,
            "file": text(rng),
            "frame": rng.randrange(9),
            "remark": text(rng),
        }
        for _ in range(rng.randint(1, 6))
    ]
    writer = csv.writer(content := io.StringIO(), delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow(name.upper() if rng.random() < 0.3 else name for name in names)
    writer.writerows(
        [str(row[name]).replace(".", decimal) if name in "xy" else row[name] for name in names] for row in rows
    )
    return content.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])), rows


@SEEDS
def test_points_are_read_and_survive_being_written(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "points.csv"
    for _ in range(40):
        content, rows = table(rng)
        for _ in range(2):
            path.write_bytes(content)
            found = read_points(path)
            assert [(*each.xy, each.file, each.frame) for each in found.points] == [
                (row["x"], row["y"], row["file"], row["frame"]) for row in rows
            ]
            content = found.encode([each.xy for each in found.points])


@SEEDS
def test_a_damaged_table_gives_finite_points_or_a_clear_error(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "points.csv"
    for _ in range(150):
        path.write_bytes(damaged(rng, table(rng)[0]))
        with suppress(congeal.InputError):
            found = read_points(path)
            assert all(each.xy is None or np.isfinite(each.xy).all() for each in found.points)
            found.encode([each.xy for each in found.points])


def journal_of(rng, path):
    path.unlink(missing_ok=True)
    entries = []
    with closing(Journal(path, path.parent)) as journal:
        for _ in range(6):
            name = rng.choice(["a.png", "\udcff.png", text(rng)])
            record = Record(name, "ok", input_size=(4, 5), mapping=Transform.translation(rng.random(), 1))
            entries.append(Entry(name, text(rng), [record], {f"images/{name}": Checksum(9, rng.randrange(99))}))
            journal.add(entries[-1])
    return entries


@SEEDS
def test_a_journal_that_is_cut_anywhere_gives_its_whole_lines(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "journal"
    for _ in range(20):
        entries = journal_of(rng, path)
        path.write_bytes(content := path.read_bytes()[: rng.randrange(path.stat().st_size)])
        with closing(Journal(path, path.parent)) as journal:
            journal.add(last := Entry("last", "", []))
        with closing(Journal(path, path.parent)) as journal:
            expected = {entry.name: entry for entry in [*entries[: content.count(b"\n")], last]}
            assert {name: journal.get(name) for name in journal} == expected


@SEEDS
def test_a_damaged_journal_opens_and_keeps_the_lines_before_the_damage(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "journal"
    for _ in range(60):
        first = journal_of(rng, path)[0]
        line, _, rest = path.read_bytes().partition(b"\n")
        path.write_bytes(line + b"\n" + rng.choice([damaged(rng, rest), b"5\n", b"{}\n", b"[]\n", bytes(50)]))
        with closing(Journal(path, path.parent)) as journal:
            assert first.name in journal
            assert all(journal.get(name).name == name for name in journal)


@SEEDS
def test_a_model_with_a_damaged_header_is_refused_or_unchanged(seed, samples, tmp_path):
    rng, path = random.Random(seed), tmp_path / "model"
    settings = read_model(samples / "model-2.safetensors")[0]
    write_model(path, settings, {"values": np.arange(6.0)})
    content = path.read_bytes()
    for _ in range(150):
        at = rng.randrange(len(content))
        path.write_bytes(
            rng.choice([damaged(rng, content), content[:at] + rng.choice([b"7", b"x"]) + content[at + 1 :]])
        )
        with suppress(congeal.InputError):
            found, arrays = read_model(path)
            assert found == settings
            np.testing.assert_array_equal(arrays["values"], np.arange(6.0), strict=True)


@SEEDS
def test_a_model_with_a_missing_setting_gives_a_clear_error_or_loads(seed, samples, tmp_path):
    rng, refused = random.Random(seed), 0
    for _ in range(8):
        settings, arrays = read_model(samples / "model-2.safetensors")
        holder = rng.choice([settings, settings["groups"][0], arrays])
        del holder[rng.choice(sorted(holder))]
        write_model(tmp_path / "model", settings, arrays)
        try:
            congeal.load(tmp_path / "model")
        except congeal.InputError:
            refused += 1
    assert refused
