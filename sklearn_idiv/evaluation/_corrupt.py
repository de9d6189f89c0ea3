"""Noise for images."""

from typing import Any

import numpy as np

from sklearn_idiv._inputs.parameters import check_between, check_choice, draw_seed
from sklearn_idiv._inputs.rows import is_torch
from sklearn_idiv._typing import Seed

# Each maps pixels in [0, 1], a rate and a generator to noisy pixels.
NOISES: dict[str, Any] = {
    "gaussian": lambda x, rate, rng: (1 - rate) * x + rate * rng.normal(0.5, 0.5, x.shape),
    "salt_pepper": lambda x, rate, rng: np.where(rng.random(x.shape) < rate, rng.random(x.shape) < 0.5, x),
    "uniform": lambda x, rate, rng: (1 - rate) * x + rate * rng.random(x.shape),
    "speckle": lambda x, rate, rng: x * (1 + rate * rng.normal(size=x.shape)),
}
CHUNK_VALUES = 2**22


def corrupt(images: Any, kind: str, rate: float, random_state: Seed = None) -> Any:
    """Add noise to images, keeping their shape, dtype and range of values.

    With pixels x scaled to [0, 1] by the input's own minimum and maximum, and clipped back to them:

    - ``"gaussian"``: ``(1 - rate) x + rate N(0.5, 0.5^2)``
    - ``"uniform"``: ``(1 - rate) x + rate U(0, 1)``
    - ``"salt_pepper"``: a share ``rate`` of the values becomes 0 or 1
    - ``"speckle"``: ``x (1 + rate N(0, 1))``

    Parameters
    ----------
    images : ndarray or tensor
        Images in any layout. They are not changed.
    kind : {"gaussian", "salt_pepper", "uniform", "speckle"}
        The noise.
    rate : float
        Its strength, in [0, 1]. 0 changes nothing.
    random_state : int or RandomState, optional
        Fixes the noise.

    Returns
    -------
    ndarray or tensor
        A noisy copy.

    Examples
    --------
    >>> import numpy as np
    >>> images = np.arange(8, dtype=np.uint8).reshape(2, 2, 2)
    >>> np.unique(corrupt(images, "salt_pepper", 1.0, random_state=0)).tolist()
    [0, 7]
    """
    check_choice("kind", kind, NOISES)
    check_between("rate", rate, 0, 1, closed=True)
    if is_torch(images, "Tensor"):
        plain = images.detach().cpu()
        plain = plain.float() if plain.is_floating_point() and plain.element_size() < 4 else plain
        return images.new_tensor(corrupt(plain.numpy(), kind, rate, random_state))
    noisy, rng = np.array(images, order="C"), np.random.default_rng(draw_seed(random_state))
    if noisy.dtype.kind not in "biuf" or not np.isfinite(noisy).all():
        raise ValueError(f"images must be an array of finite numbers; got dtype {noisy.dtype}, or NaN or inf.")
    if rate == 0 or not noisy.size:
        return noisy
    low, span = float(noisy.min()), float(noisy.max()) - float(noisy.min())
    for part in np.array_split(noisy.reshape(-1), -(-noisy.size // CHUNK_VALUES)):
        values = low + span * NOISES[kind]((part.astype(float) - low) / (span or 1), rate, rng)
        part[:] = np.clip(values if noisy.dtype.kind == "f" else values.round(), low, low + span)
    return noisy
