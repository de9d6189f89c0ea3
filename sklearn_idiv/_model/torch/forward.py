"""One forward pass that yields a module's outputs and its penultimate features."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from sklearn_idiv._inputs.parameters import check_choice
from sklearn_idiv._model.adapters import Pass
from sklearn_idiv._model.outputs import check_size
from sklearn_idiv._model.torch.calling import Caller
from sklearn_idiv._model.torch.feed import Feed
from sklearn_idiv._model.torch.items import each_input, tensors_in
from sklearn_idiv._model.torch.pooling import LAYERS, LayerCall, main_result, output_vectors, penultimate
from sklearn_idiv._model.torch.state import evaluating, on_device
from sklearn_idiv._typing import Array

# Clones share their module, and a pass changes its mode and hooks until it ends.
_ONE_PASS_AT_A_TIME = threading.RLock()


@contextmanager
def _listening(module: nn.Module, heard: list[LayerCall]) -> Iterator[None]:
    """Keep the last run of a linear or convolutional layer in `heard`."""

    def listen(layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor) -> None:
        heard[:] = [LayerCall(layer, read, output) for read in (*args, *kwargs.values())[:1]]

    with ExitStack() as undo:
        # Compiled code would run past the hooks.
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        for part in module.modules():
            if isinstance(part, LAYERS):
                undo.enter_context(part.register_forward_hook(listen, with_kwargs=True))
        yield


class _Table:
    """Rows appended in place. A list of small arrays would pin the freed activations around them in memory."""

    def __init__(self, expected: int | None) -> None:
        self.expected, self.count = expected or 0, 0
        self.store = np.empty((0, 0), np.float32)

    def append(self, rows: Tensor) -> None:
        end = self.count + len(rows)
        if end > len(self.store):
            filled = self.store[: self.count].reshape(self.count, rows.shape[1])
            self.store = np.empty((self.expected if end <= self.expected else 2 * end, rows.shape[1]), np.float32)
            self.store[: self.count] = filled
        self.store[self.count : end] = rows.cpu().numpy()
        self.count = end

    @property
    def rows(self) -> Array:
        return self.store[: self.count]


def run_module(module: nn.Module, feed: Feed, autocast: str | None, verbose: int, role: str | None) -> Pass:
    """Stream every batch through the module, leaving it as it was. `role` is "classifier", "regressor" or None."""
    if autocast is not None:
        check_choice("autocast", autocast, ["bfloat16", "float16"])
    values, features, heard = _Table(feed.total), _Table(feed.total), list[LayerCall]()
    labels: list[Any] = []
    with ExitStack() as context:
        context.enter_context(_ONE_PASS_AT_A_TIME)
        call = Caller(on_device(module, feed.device), feed.device, feed.reading)
        context.enter_context(evaluating(call.module))
        context.enter_context(_listening(call.module, heard))
        # Under `inference_mode`, a tensor that the module caches would break its later training.
        context.enter_context(torch.no_grad())
        if autocast is not None:
            context.enter_context(torch.autocast(torch.device(feed.device).type, getattr(torch, autocast)))
        bar = context.enter_context(
            tqdm(desc=feed.side, total=feed.total, unit="row", delay=1, leave=None, disable=not verbose)
        )
        for inputs, batch_labels in feed:
            result, vectors = _run_batch(call, inputs, heard, role, twice=feed.size > 1)
            if role == "classifier":
                check_size(feed.total or values.count + len(result), result.shape[1], feed.side)
            values.append(result)
            if vectors is not None:
                features.append(vectors)
            if batch_labels is not None and feed.side == "reference":
                labels.extend(_plain(batch_labels))
            bar.update(len(result))
    return Pass(
        values.rows, features.rows if features.count == values.count else None, np.array(labels) if labels else None
    )


def _run_batch(
    call: Caller, inputs: Any, heard: list[LayerCall], role: str | None, *, twice: bool
) -> tuple[Tensor, Tensor | None]:
    """Give a batch's outputs and features. With `twice` a lone row is doubled, since `squeeze` would drop its axis."""
    rows = count = len(tensors_in(inputs)[0])
    if rows == 1 and twice:
        count = 2
        inputs = each_input(lambda part: torch.cat([part, part]) if torch.is_tensor(part) else part * 2, inputs)
    returned = call(inputs)
    last = heard.pop() if heard else None
    result = main_result(returned, last if role else None)
    if count == 1 and result.shape[:1] != (1,):
        result = result[None]
    if count == 1 and last is not None and last.read.ndim == 1:
        last = LayerCall(last.layer, last.read[None], last.wrote[None])
    if result.shape[:1] != (count,) or (role and sum(size > 1 for size in result.shape[1:]) > 1):
        raise ValueError(
            f"The module returned shape {tuple(result.shape)} for {count} rows. It must return one answer a row, with "
            "the rows first; an answer for each pixel or token is not supported."
        )
    named = call.signature.by_name(inputs)
    outputs = result.reshape(count, -1).float() if role else output_vectors(result, named, last)
    vectors = penultimate(last, outputs, named)
    return outputs[:rows], None if vectors is None else vectors[:rows]


def _plain(labels: Any) -> list[Any]:
    """List a batch's labels, from whichever device they are on."""
    if torch.is_tensor(labels):
        return labels.tolist()
    return [label.tolist() if hasattr(label, "tolist") else label for label in labels]
