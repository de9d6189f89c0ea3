"""Rows, through the model's own preprocessing, into the tensors of one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._inputs.images import load_image
from sklearn_idiv._model.reading import Reading
from sklearn_idiv._model.torch.items import each_input, has_parts, tensors_in

MODES = {1: "L", 4: "RGBA"}


def as_tensor(values: Any) -> Any:
    """Copy numbers into a tensor, so that a module that works in place cannot change the user's data."""
    if torch.is_tensor(values):
        return values.detach().clone()
    array = np.array(values)
    return torch.from_numpy(array) if array.dtype.kind in "biufc" else values


def picture_mode(module: Any) -> str | None:
    """Give the Pillow mode that has as many channels as a module's first convolution, if it has one."""
    weights = (weight for name, weight in module.named_parameters() if weight.ndim == 4 and "weight" in name)
    convolution = next((part for part in module.modules() if isinstance(part, torch.nn.Conv2d)), None)
    # A scripted module has no layers to ask, but its weights keep their shapes.
    channels = next((weight.shape[1] for weight in weights), None) if convolution is None else convolution.in_channels
    return None if channels is None else MODES.get(channels, "RGB")


@dataclass
class Preparer:
    """Turns a list of rows into a module's inputs."""

    preprocess: Any
    mode: str | None
    reading: Reading
    side: str
    images: bool = False  # whether the rows are image files or PIL images

    @property
    def tokenizes(self) -> bool:
        """Whether `preprocess` is a tokenizer."""
        return hasattr(self.preprocess, "tokenize")

    def __call__(self, rows: Sequence[Any], each: Any = map) -> Any:
        """Prepare the rows, going through them with `each`, and stack them."""
        if self.tokenizes:
            return self._tokenize(rows)
        ready = list(each(self._prepare, rows))
        if len(shapes := {tuple(tuple(part.shape) for part in tensors_in(row)) for row in ready}) > 1:
            found = [shape[0] if len(shape) == 1 else shape for shape in sorted(shapes)[:5]]
            raise ValueError(f"The {self.side}'s rows have shapes {found}. Pass a preprocess that resizes them.")
        return each_input(lambda part: part, default_collate(ready))

    def _tokenize(self, rows: Sequence[Any]) -> dict[str, Any]:
        texts = [tuple(row.values()) if isinstance(row, Mapping) else row if has_parts(row) else (row,) for row in rows]
        for row, parts in zip(rows, texts, strict=True):
            if len(parts) not in {1, 2} & {len(texts[0])} or not all(isinstance(part, str) for part in parts):
                raise ValueError(f"A tokenizer reads texts or pairs of texts, and the {self.side} holds {row!r:.200}.")
        sides = map(list, zip(*texts, strict=True))
        return dict(self.preprocess(*sides, padding=True, truncation=True, return_tensors="pt"))

    def _prepare(self, row: Any) -> Any:
        if self.images:
            row = load_image(row, self.mode or "RGB")
        if hasattr(self.preprocess, "model_input_names"):  # a transformers image processor
            return {name: value[0] for name, value in self.preprocess(row, return_tensors="pt").items()}
        if self.preprocess is not None:
            row = self._apply(row) if isinstance(row, np.ndarray) else self.preprocess(row)
        elif self.images:
            return as_tensor(np.atleast_3d(row)).permute(2, 0, 1) / 255
        ready = each_input(as_tensor, row)
        if not tensors_in(ready):
            raise ValueError(
                f"{row!r:.80} is neither numbers nor an image file. For texts, pass the tokenizer as preprocess."
            )
        return ready

    def _apply(self, row: Any) -> Any:
        """Preprocess an array. A function cannot say how it takes one, so the reference's first row asks it."""
        if self.reading.form is not None:
            return self.preprocess(self._in_form(row, self.reading.form))
        picture = row.dtype == np.uint8 and row.ndim >= 2 and row.shape[2:] in ((), (3,), (4,))
        errors = {}
        for form in ["picture"] * picture + ["tensor", "array"]:
            try:
                ready = self.preprocess(self._in_form(row, form))
            except (TypeError, AttributeError, ValueError, RuntimeError) as error:
                errors[form] = error
            else:
                self.reading.form = form
                return ready
        raise ValueError(
            f"preprocess is called on one row at a time, and failed on the {self.side}'s {row.dtype} row of shape "
            f"{row.shape}. " + " ".join(f"Given as {form}: {error}." for form, error in errors.items())
        ) from next(iter(errors.values()))

    def _in_form(self, row: Any, form: str) -> Any:
        if form != "picture":
            return as_tensor(row) if form == "tensor" else np.array(row)
        image = import_extra("PIL.Image").fromarray(row)
        return load_image(image, self.mode or image.mode)
