"""Blurs a photograph and finds its edges with shared-memory kernels, beside SciPy."""

import argparse
import math
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from scipy import ndimage

import treadle as td

SIGMA, RADIUS = 1.5, 4
_bell = [math.exp(-0.5 * (k / SIGMA) ** 2) for k in range(-RADIUS, RADIUS + 1)]
WEIGHTS = tuple(weight / sum(_bell) for weight in _bell)
SIDE = 32  # a block makes a square of SIDE x SIDE pixels
ROWS = 8  # with SIDE x ROWS threads
TOLERANCE = 1e-5


@td.func
def load_tile(tile, image, halo):
    """Copies the block's square and `halo` pixels around it. The image's border repeats."""
    top, left = td.block_idx.y * SIDE - halo, td.block_idx.x * SIDE - halo
    height, width = image.shape
    for y in range(td.thread_idx.y, SIDE + 2 * halo, ROWS):
        row = min(max(top + y, 0), height - 1)
        for x in range(td.thread_idx.x, SIDE + 2 * halo, SIDE):
            tile[y, x] = image[row, min(max(left + x, 0), width - 1)]
    td.sync_threads()


@td.func
def store(out, y, value):
    row, column = td.block_idx.y * SIDE + y, td.global_idx.x
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = value


@td.kernel
def blur(image, out):
    tile = td.shared((SIDE + 2 * RADIUS, SIDE + 2 * RADIUS), td.float32)
    across = td.shared((SIDE + 2 * RADIUS, SIDE), td.float32)
    load_tile(tile, image, RADIUS)
    x = td.thread_idx.x
    for y in range(td.thread_idx.y, SIDE + 2 * RADIUS, ROWS):
        total = 0.0
        for k, weight in enumerate(WEIGHTS):
            total += weight * tile[y, x + k]
        across[y, x] = total
    td.sync_threads()
    for y in range(td.thread_idx.y, SIDE, ROWS):
        total = 0.0
        for k, weight in enumerate(WEIGHTS):
            total += weight * across[y + k, x]
        store(out, y, total)


@td.kernel
def sobel(image, out):
    tile = td.shared((SIDE + 2, SIDE + 2), td.float32)
    load_tile(tile, image, 1)
    x = td.thread_idx.x
    for y in range(td.thread_idx.y, SIDE, ROWS):
        dx, dy = 0.0, 0.0
        for k, weight in enumerate((1.0, 2.0, 1.0)):
            dx += weight * (tile[y + k, x + 2] - tile[y + k, x])
            dy += weight * (tile[y + 2, x + k] - tile[y, x + k])
        store(out, y, math.sqrt(dx * dx + dy * dy))


def with_treadle(image, blurred, edges):
    grid = td.ceil_div(image.shape[1], SIDE), td.ceil_div(image.shape[0], SIDE)
    blur[grid, (SIDE, ROWS)](image, blurred)
    sobel[grid, (SIDE, ROWS)](blurred, edges)


def with_scipy(image):
    blurred = ndimage.gaussian_filter(image, SIGMA, radius=RADIUS, mode="nearest")
    dy, dx = (ndimage.sobel(blurred, axis, mode="nearest") for axis in (0, 1))
    return blurred, np.sqrt(dx * dx + dy * dy)


def read_brightness(path):
    """The picture as a viewer shows it, upright and on white, as float32 from 0 to 1."""
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith(("I", "F")):  # deeper than 8 bits, where convert() would clip
        values = np.asarray(picture, np.float64)
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinite pixels")
        values = values - values.min()
        return (values / (values.max() or 1)).astype(np.float32)
    if picture.mode == "LAB":
        picture = picture.getchannel("L")
    white = Image.new("RGBA", picture.size, "white")
    grey = Image.alpha_composite(white, picture.convert("RGBA")).convert("L")
    return np.asarray(grey, np.float32) / 255


def default_photograph():
    """Astronaut Eileen Collins, by NASA (public domain), as scikit-image ships it."""
    from skimage import data

    return Path(data.data_dir, "astronaut.png")


def run(source, output, device):
    if output.exists() and source.exists() and output.samefile(source):
        raise ValueError(f"{output} is the input too. Choose another name with --output.")
    try:
        pixels = read_brightness(source)
    except UnidentifiedImageError:
        raise ValueError(f"{source} is in no format that Pillow reads. Try PNG or JPEG.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {source}: {reason}") from None
    print(f"{source.name}, {pixels.shape[1]} x {pixels.shape[0]}, on {device} ({device.name})")

    image = td.asarray(pixels)
    results = td.empty(image.shape, td.float32), td.empty(image.shape, td.float32)
    ours = td.benchmark(lambda: with_treadle(image, *results))
    theirs = td.benchmark(lambda: with_scipy(pixels))
    blurred, edges = (result.numpy() for result in results)
    error = np.abs(np.stack([blurred, edges]) - with_scipy(pixels)).max()
    if not error <= TOLERANCE:
        raise ValueError(f"the result differs from SciPy's by {error:.1e}, over {TOLERANCE:.0e}")
    print(f"Blur and edges match SciPy's to {error:.1e}")
    print(f"Treadle {ours.median * 1e3:8.2f} ms  ({device.compute_units} compute units)")
    print(f"SciPy   {theirs.median * 1e3:8.2f} ms  (one thread)")

    panels = np.hstack([pixels, blurred, edges / max(edges.max(), 0.01)])
    Image.fromarray((panels.clip(0, 1) * 255).round().astype(np.uint8)).save(output, "PNG")
    print(f"Wrote {output.resolve()}: the picture, blurred, and its edges")


def main():
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="default: a photograph by NASA")
    parser.add_argument("-o", "--output", type=Path, default="treadle-demo.png", metavar="PNG")
    default = os.environ.get("TREADLE_DEVICE") or "cpu"
    parser.add_argument("--device", default=default, help="default: $TREADLE_DEVICE, or cpu")
    options = parser.parse_args()
    try:
        with td.use_device(options.device) as device:
            run(options.image or default_photograph(), options.output, device)
    except (td.TreadleError, OSError, ValueError) as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
