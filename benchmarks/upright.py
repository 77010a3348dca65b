"""The time to fit the polar encoder of `method="rate"` on 20,000 images of 32 pixels."""

import argparse
import time
from unittest.mock import patch

import torch

import congeal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--float32", action="store_true", help="as on a processor without bfloat16")
    capabilities = {} if parser.parse_args().float32 else torch.cpu.get_capabilities()
    images = torch.rand(20_000, 3, 32, 32, generator=torch.Generator().manual_seed(0))  # The time is the same for any.
    with patch("torch.cpu.get_capabilities", lambda: capabilities):
        begun = time.perf_counter()
        congeal.fit(images, method="rate", features="gradients", max_angle=180, device="cpu")
    print(f"{time.perf_counter() - begun:.0f} s")


if __name__ == "__main__":
    main()
