"""Shortens the imports of `evaluate` and `check`, which are most of a small run's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any


@contextmanager
def optimize_imports() -> Iterator[None]:
    """Wrap imports. The effects are process-wide, so only a command may use this."""
    # Imports create long-lived objects, which every collection would traverse in vain.
    gc.disable()
    try:
        _defer_numpy_tools()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _defer_numpy_tools() -> None:
    """SciPy reads every attribute of NumPy, which imports its Fortran wrapper and test tools."""
    import numpy

    for name in ("f2py", "testing"):
        proxy = ModuleType(f"numpy.{name}")
        vars(proxy)["__getattr__"] = partial(_import_attribute, proxy.__name__)
        # A real import of the submodule replaces the proxy.
        vars(numpy).setdefault(name, proxy)


def _import_attribute(module_name: str, name: str) -> Any:
    return getattr(import_module(module_name), name)
