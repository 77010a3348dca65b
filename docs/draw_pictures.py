"""Draw the pictures that the README and the docs show: python docs/draw_pictures.py"""

import re
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import congeal
from congeal.demo import draw_key

HERE = Path(__file__).parent
TILE, GAP, CAPTION = 150, 6, 30


def sheet(rows: dict[str, list[np.ndarray]], tile: int = TILE) -> Image.Image:
    """Captioned rows of square pictures."""
    columns = max(map(len, rows.values()))
    page = Image.new("RGB", (columns * (tile + GAP) + GAP, len(rows) * (tile + CAPTION) + GAP), "white")
    for row, (caption, images) in enumerate(rows.items()):
        top = row * (tile + CAPTION)
        ImageDraw.Draw(page).text((GAP, top + 7), caption, "black", ImageFont.load_default(17))
        for column, image in enumerate(images):
            page.paste(Image.fromarray(image).resize((tile, tile)), (GAP + column * (tile + GAP), top + CAPTION))
    return page


def run_tutorial(name: str) -> dict[str, Any]:
    """Run a tutorial's Python blocks in an empty folder, and give their variables."""
    blocks = re.findall(r"```python\n(.*?)```", (HERE / f"tutorial-{name}.md").read_text("utf-8"), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        exec("\n".join(blocks), names := {})
    return names


def before_and_after() -> None:
    rng = np.random.default_rng(0)
    keys = [draw_key(rng)[0] for _ in range(36)]
    aligner = congeal.fit(keys)
    aligned = [aligner.align(key, fill="edge").image for key in keys]
    rows = {"Before: five drawn keys, and the mean of 36": keys, "After congeal align": aligned}
    means = {caption: [*images[:5], np.mean(images, 0).astype(np.uint8)] for caption, images in rows.items()}
    sheet(means).save(HERE / "before-after.jpg", quality=88)


def growing_crack() -> None:
    names, outlined = run_tutorial("inspection"), []
    for result in names["results"]:
        image = Image.fromarray(result.alignment.image).convert("RGB")
        for region in result.regions:
            ImageDraw.Draw(image).polygon(region.outline, outline="red", width=3)
        outlined.append(np.asarray(image))
    rows = {"Before, and three visits with a drawn crack": [names["before"], *names["visits"]]}
    rows["The same after congeal.compare"] = [names["before"], *outlined]
    sheet(rows, 230).save(HERE / "growing-crack.jpg", quality=85)


def drifting_cells() -> None:
    names = run_tutorial("microscopy")
    nuclei = names["movie"][:, 0]
    shown = [
        (5 * image).clip(0, 255).astype(np.uint8) for image in (nuclei[0], nuclei.mean(0), names["steady"].mean(0))
    ]
    sheet({"One frame, the mean of all frames before, and their mean after": shown}, 260).save(
        HERE / "drifting-cells.jpg", quality=85
    )


def error_by_angle() -> None:
    """This tutorial needs mlxtend."""
    run_tutorial("classifier")["plt"].savefig(HERE / "error-by-angle.png")


if __name__ == "__main__":
    before_and_after()
    growing_crack()
    drifting_cells()
    error_by_angle()
