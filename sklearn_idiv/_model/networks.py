"""Trained torch modules as scikit-learn estimators."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, get_tags

from sklearn_idiv._inputs.datasets import class_names, name_labels
from sklearn_idiv._inputs.parameters import check_count
from sklearn_idiv._inputs.rows import as_frame, count_columns, is_image, is_torch
from sklearn_idiv._model.adapters import Adapter, ClassifierAdapter, ModelAdapter, Pass, RegressorAdapter
from sklearn_idiv._model.device import resolve_device
from sklearn_idiv._model.reading import Reading
from sklearn_idiv._model.sharing import all_or_nothing
from sklearn_idiv._saving.format import pack
from sklearn_idiv._typing import Array, Rows


class TorchAdapter(Adapter):
    """An adapter that streams rows through a torch module."""

    def __init__(
        self,
        module: Any,
        *,
        preprocess: Callable[..., Any] | None = None,
        batch_size: int | str = "auto",
        device: Any = "auto",
        autocast: str | None = None,
        verbose: int = 0,
    ) -> None:
        self.module = module
        self.preprocess = preprocess
        self.batch_size = batch_size
        self.device = device
        self.autocast = autocast
        self.verbose = verbose

    def _feed(self, X: Rows, side: str, y: Array | None) -> Any:
        from sklearn_idiv._model.torch.feed import Feed
        from sklearn_idiv._model.torch.items import Splitter
        from sklearn_idiv._model.torch.preparing import Preparer, picture_mode
        from sklearn_idiv._model.torch.signature import Signature

        if not is_torch(self.module, "nn.Module"):
            raise ValueError(f"module must be a torch.nn.Module instance; got {self.module!r}.")
        if self.batch_size != "auto":
            check_count("batch_size", self.batch_size)
        X = _checked(X) if self.preprocess is None or sparse.issparse(X) else X
        reading = Reading() if side == "reference" else Reading(**getattr(self, "_reading", {}))
        prepare = Preparer(self.preprocess, picture_mode(self.module), reading, side)
        signature = Signature.of(self.module)
        least, most = (signature.least, signature.most) if self.preprocess is None else (1, 1 + prepare.tokenizes)
        needs_labels = side == "reference" and y is None and isinstance(self, ModelAdapter)
        if side == "reference":
            self._names = [] if y is None else _names(y)
        labels = {*getattr(self, "_names", ()), *getattr(self, "classes_", ())}
        split = Splitter(reading, least, most, self.preprocess is not None, needs_labels, labels, side)
        feed = Feed(X, split, prepare, self.batch_size, resolve_device(self.device))
        if side == "reference":
            self.layout_ = feed.layout
        elif feed.layout != getattr(self, "layout_", feed.layout):
            raise ValueError(
                f"The batch holds {feed.layout}, and the reference held {self.layout_}. Convert the batch."
            )
        return feed

    def _forward(self, X: Rows, side: str, y: Any = None, *, first_batch: bool = False) -> Pass:
        from sklearn_idiv._model.torch.forward import run_module

        y = None if y is None else np.ravel(y.cpu().tolist() if is_torch(y, "Tensor") else np.asarray(y))
        feed = self._feed(X, side, y)
        role = get_tags(self).estimator_type if isinstance(self, ModelAdapter) else None
        done = run_module(self.module, feed.first_batch() if first_batch else feed, self.autocast, self.verbose, role)
        if side == "reference":
            self._reading = pack(feed.reading)
            if done.labels is not None:
                feed.split.confirm(done.labels, y)
        return done


def _names(labels: Array) -> list[str]:
    """List the labels that are strings, so that an item which ends in one is not read as a pair of texts."""
    return sorted({label for label in labels.ravel().tolist() if isinstance(label, str)})


def _checked(X: Rows) -> Rows:
    """Refuse rows that no module can read as they are, and make a table of numbers an array."""
    if sparse.issparse(X):
        raise TypeError("A torch module cannot read sparse rows. Convert them with toarray().")
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "iuf":
        raise ValueError("The rows are single numbers. Reshape your data to (n_rows, 1) or (1, n_features).")
    width = count_columns(X)
    if width is None or is_torch(X, "Tensor") or (isinstance(X, list | tuple) and width and is_image(X[0][0])):
        return X
    if width == 1 and as_frame(X) is not None and is_image(as_frame(X).item(0, 0)):
        return X
    return check_array(X, dtype="numeric", ensure_all_finite=False)


class TorchClassifier(TorchAdapter, ClassifierAdapter):
    """A trained torch, torchvision, timm or transformers classifier as a frozen estimator.

    Rows may be an array, a tensor, a list of PIL images, file paths, texts or pairs of texts, a folder of images, a
    ``Dataset`` or a ``DataLoader``. Several inputs come as tuples or dictionaries. One forward pass gives the outputs
    and the penultimate features, which are the input of the last linear or convolutional layer; a scripted or exported
    module gives outputs alone. The module is left as it was.

    Parameters
    ----------
    module : torch.nn.Module
        The trained model. Clones of the estimator share it.
    classes : array-like, optional
        ``classes[j]`` names output j. Without it, labels must be integers in [0, k), or the names in a transformers
        model's ``id2label``.
    output : {"auto", "logits", "proba", "log_proba"}, default="auto"
        What the module returns. ``"auto"`` is decided once, on the reference. One output belongs to ``classes[1]``.
    preprocess : callable, optional
        The model's own preprocessing: a function of one row, such as a torchvision transform, or a transformers
        tokenizer or image processor. Without it, image files become floats in [0, 1] and arrays keep their values.
    batch_size : int or "auto", default="auto"
        Rows in each forward pass. ``"auto"`` suits the size of a row and the device.
    device : str or torch.device, default="auto"
        ``"auto"`` is CUDA when it is there.
    autocast : {"bfloat16", "float16"}, optional
        Run in reduced precision. This is faster on some hardware and changes the model slightly.
    verbose : int, default=0
        If positive, show a progress bar on long work.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class of each output.
    output_ : str
        How the outputs are read.
    layout_ : str
        The type and shape of a reference row, which every batch must share.

    Examples
    --------
    >>> import torch
    >>> logits = torch.tensor([[2.0, 0.0], [0.0, 2.0]])
    >>> model = TorchClassifier(torch.nn.Identity(), classes=["cat", "dog"]).fit(logits, ["cat", "dog"])
    >>> model.predict(logits).tolist()
    ['cat', 'dog']
    """

    def __init__(
        self,
        module: Any,
        *,
        classes: Any = None,
        output: str = "auto",
        preprocess: Callable[..., Any] | None = None,
        batch_size: int | str = "auto",
        device: Any = "auto",
        autocast: str | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            module, preprocess=preprocess, batch_size=batch_size, device=device, autocast=autocast, verbose=verbose
        )
        self.classes = classes
        self.output = output

    def _own_names(self) -> list[str] | None:
        """Give the names of a transformers model's outputs."""
        from sklearn_idiv._model.torch.state import original

        names = getattr(getattr(original(self.module), "config", None), "id2label", None)
        return [names[position] for position in sorted(names, key=int)] if names else None

    def _class_names(self, targets: Array) -> Any:
        if self.classes is None and set(own := self._own_names() or ()) & set(targets.tolist()):
            return own
        return self.classes

    def _forward(self, X: Rows, side: str, y: Any = None, *, first_batch: bool = False) -> Pass:
        done = super()._forward(X, side, y, first_batch=first_batch)
        if y is not None or done.labels is None:
            return done
        names, classes = class_names(X), self.classes
        if classes is None and names:
            classes = self._class_names(np.array(list(names.values())))
        return replace(done, labels=name_labels(done.labels, names, classes, max(done.values.shape[1], 2)))


class TorchRegressor(TorchAdapter, RegressorAdapter):
    """A trained torch module with one output as a frozen regressor.

    It takes the same rows as :class:`TorchClassifier`.

    Parameters
    ----------
    module : torch.nn.Module
        The trained model.
    preprocess, batch_size, device, autocast, verbose
        As in :class:`TorchClassifier`.
    """


class FrozenFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TorchAdapter):
    """A frozen backbone as a transformer.

    It takes the same rows as :class:`TorchClassifier` and returns the module's output, one vector a row. Feature
    maps are averaged over their pixels, and sequences over their tokens. Of a list of maps, the last is used.
    It works without ``fit``.

    Parameters
    ----------
    module : torch.nn.Module
        The backbone, such as ``timm.create_model(name, pretrained=True, num_classes=0)``.
    preprocess, batch_size, device, autocast, verbose
        As in :class:`TorchClassifier`.

    Examples
    --------
    >>> import torch
    >>> FrozenFeatures(torch.nn.Conv2d(3, 8, 3)).fit_transform(torch.ones(5, 3, 16, 16)).shape
    (5, 8)
    """

    def fit(self, X: Rows, y: Any = None) -> Self:
        """Note the layout of the rows, so that a batch in another layout is refused."""
        with all_or_nothing(self):
            self._n_features_out = self._forward(self._start(X), "reference", y, first_batch=True).values.shape[1]
        return self

    def fit_transform(self, X: Rows, y: Any = None) -> Array:
        """Note the layout and return the features, reading the rows once."""
        with all_or_nothing(self):
            values = self._forward(self._start(X), "reference", y).values
        self._n_features_out = values.shape[1]
        return values

    def transform(self, X: Rows) -> Array:
        """Return float32 features of shape (n_rows, n_features)."""
        return np.asarray(self._pass(X, "batch").values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
