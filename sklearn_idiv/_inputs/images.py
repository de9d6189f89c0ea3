"""Image files and PIL images, brought to one clean form."""

import struct
from contextlib import suppress
from typing import Any

import numpy as np

from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._typing import Array

# Pillow's own threshold for a decompression bomb; such an image takes 270 MB as RGB.
MAX_PIXELS = 89_478_485
# White in floats, and in 8, 10, 12 and 16 bits. A file seldom says how many of its 16 or 32 bits are in use.
WHITES = (1, 255, 1023, 4095, 65535)
# Resampling overshoots black and white by up to this share of the range.
OVERSHOOT = 0.2


def load_image(source: Any, mode: str = "RGB") -> Any:
    """Return an upright 8-bit PIL image in `mode`, from a path or a PIL image."""
    pillow = import_extra("PIL.Image")
    try:
        if hasattr(source, "getbands"):
            return _clean(source, mode)
        with pillow.open(source) as image:
            return _clean(image, mode)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError, pillow.DecompressionBombWarning) as error:
        raise ValueError(f"Cannot read the image {str(getattr(source, 'filename', source))!r}: {error}") from error


def _clean(image: Any, mode: str) -> Any:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has {image.width} x {image.height} pixels and the limit is {MAX_PIXELS:,}")
    image.load()  # so that a broken picture is never taken for broken metadata
    # Viewers show a picture as it is stored if they cannot read its orientation.
    with suppress(SyntaxError, struct.error):
        image = import_extra("PIL.ImageOps").exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        image = import_extra("PIL.Image").fromarray(_eight_bits(np.asarray(image)))
    if image.mode == "P" or image.has_transparency_data:
        image = image.convert("RGBA")
        image = image if mode == "RGBA" else _opaque(image)
    return image if image.mode == mode else image.convert(mode)


def _eight_bits(pixels: Array) -> Array:
    """Scale deep pixels by the least range that holds them. Pillow's conversion clips, to white or to black."""
    values = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    low, high = min(values.min(), 0), values.max()
    whites = WHITES if pixels.dtype.kind == "f" else WHITES[1:]
    white = next((white for white in whites if high - low <= white * (1 + OVERSHOOT)), high - low)
    black = low if low < -white * OVERSHOOT else 0
    return (255 * (values - black) / white).round().clip(0, 255).astype(np.uint8)


def _opaque(image: Any) -> Any:
    """Drop the transparency, as torchvision's loaders do, unless the picture is drawn in it alone."""
    *colours, (least, most) = image.getextrema()
    if least == most or any(low != high for low, high in colours):
        return image
    ground = "white" if np.mean(colours) < 128 else "black"
    pillow = import_extra("PIL.Image")
    return pillow.alpha_composite(pillow.new("RGBA", image.size, ground), image)
