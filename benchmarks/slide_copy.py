"""The least that any tool must do with a slide: decode each tile of its largest level, and encode it again."""

import sys

import tifffile

if __name__ == "__main__":
    with tifffile.TiffFile(sys.argv[1]) as slide:
        page = slide.pages.first
        tiles = (tile[0] for tile, _, _ in page.segments(buffersize=2**22))
        options = {"tile": page.tile, "compression": "jpeg", "bigtiff": True, "buffersize": 2**25}
        tifffile.imwrite(sys.argv[2], tiles, shape=page.shape, dtype=page.dtype, **options)
