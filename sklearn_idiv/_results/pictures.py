"""A batch's rows as small pictures."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._inputs.images import load_image
from sklearn_idiv._inputs.rows import is_image, is_torch
from sklearn_idiv._typing import Rows

THUMBNAILS, THUMBNAIL_PIXELS = 8, 128


def thumbnail(rows: Rows, position: int) -> Any:
    """Give one row as a small PIL image, or None if it is not an image."""
    image = _as_picture((rows.iloc if hasattr(rows, "iloc") else rows)[position])
    return image and import_extra("PIL.ImageOps").contain(image, (THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))


def _as_picture(row: Any) -> Any:
    while isinstance(row, tuple | list | Mapping) and len(row):
        row = next(iter(row.values() if isinstance(row, Mapping) else row))
    if isinstance(row, str) and not os.path.isfile(row):
        return None  # a text, whatever it ends in
    if is_image(row):
        return load_image(row)
    pixels = np.squeeze(row.detach().cpu().float().numpy() if is_torch(row, "Tensor") else np.asarray(row))
    if pixels.ndim == 3 and pixels.shape[0] == 3:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
        return None
    pixels = (pixels - pixels.min()) / (float(np.ptp(pixels)) or 1.0)
    return load_image(import_extra("PIL.Image").fromarray((255 * pixels).astype(np.uint8)))
