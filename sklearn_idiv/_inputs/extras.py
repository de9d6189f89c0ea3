"""Optional libraries, imported on first use."""

from importlib import import_module
from types import ModuleType

EXTRAS = {"PIL": "images", "matplotlib": "report", "jinja2": "report", "pandas": "report"}


def import_extra(name: str) -> ModuleType:
    """Import an optional module, or say which extra provides it."""
    try:
        return import_module(name)
    except ImportError as error:
        library = name.partition(".")[0]
        raise ImportError(
            f"This feature needs {library}, which comes with sklearn_idiv's '{EXTRAS[library]}' extra. "
            f'In a clone of the project, run: pip install ".[{EXTRAS[library]}]"'
        ) from error
