"""Cloning and saving of estimators whose parameters may be torch modules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakValueDictionary

from sklearn.base import BaseEstimator, clone

from sklearn_idiv._inputs.rows import is_torch
from sklearn_idiv._model.device import resolve_device
from sklearn_idiv._pickled import load_module
from sklearn_idiv._saving.format import Saved, stamp, unstamp


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Leave an estimator's earlier fit whole if a new one fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


class SharingEstimator(Saved, BaseEstimator):
    """An estimator whose clones share its frozen modules, and whose saved file opens without a GPU."""

    def __sklearn_clone__(self) -> Self:
        parameters = {
            name: value if is_torch(value, "nn.Module") else clone(value, safe=False)
            for name, value in self.get_params(deep=False).items()
        }
        twin: Any = type(self)(**parameters)
        # What set_fit_request, set_output and the like have configured lives outside the parameters.
        blank = BaseEstimator()
        vars(blank).update(vars(self))
        vars(twin).update(vars(clone(blank)))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return stamp({name: _held(value) if is_torch(value, "nn.Module") else value for name, value in state.items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unstamp(state, type(self))
        # `copy.copy` hands the state over as it is.
        state = {name: value.module if isinstance(value, _Holder) else value for name, value in state.items()}
        if str(state.get("device")).startswith("cuda") and resolve_device("auto") == "cpu":
            state["device"] = "auto"
        super().__setstate__(state)


class _Holder:
    """Stands for a module in a pickle, and opens as that module on the CPU."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Any, ...]:
        from sklearn_idiv._model.torch.state import pack_module

        return load_module, (pack_module(self.module),)


_holders: WeakValueDictionary[int, _Holder] = WeakValueDictionary()


def _held(module: Any) -> _Holder:
    """Give estimators that share a module the same holder, which a pickler then writes once."""
    return _holders.setdefault(id(module), _Holder(module))
