"""Keeping NumPy's threads and torch's out of each other's way."""

import threading
from contextlib import ContextDecorator
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _blas() -> Any:
    return ThreadpoolController().select(internal_api="openblas")


class _OneBlasThread(ContextDecorator):
    """Limit OpenBLAS to one thread until the last caller, in any thread, has left.

    The diagnosis multiplies small matrices. After each product OpenBLAS's idle threads spin, and take the cores
    that torch's threads need next, which made `fit` and `assess` several times slower.
    """

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = _blas().limit(limits=1)
            self._callers += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def one_torch_thread() -> Any:
    """Limit torch to one thread, for the calling thread only.

    A second thread gains a ratio network 5%, and triples its time while the user's model has left threads spinning.
    """
    import torch  # first, so that its OpenMP library is loaded and can be found

    torch.get_num_threads()  # torch sets a thread's count on first use, which must not happen inside the limit
    return _openmp().limit(limits=1)
