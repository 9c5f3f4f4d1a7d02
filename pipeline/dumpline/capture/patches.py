"""Wrap the few functions of a framework that have no hook."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


class Patch:
    """Until it is removed, `around(original, *args, **kwargs)` is called in the function's place."""

    def __init__(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        self._owner, self._name, self._original = owner, name, getattr(owner, name)
        self._stored = inspect.getattr_static(owner, name)
        """A method of a C++ class is stored in another form than it is looked up in."""
        self._around: Callable[..., Any] | None = around

        @functools.wraps(self._original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._around is None or self.is_compiling():
                return self._original(*args, **kwargs)
            return self._around(self._original, *args, **kwargs)

        self._wrapper = wrapper
        setattr(owner, name, wrapper)

    @staticmethod
    def is_compiling() -> bool:
        """True while a compiler traces the wrapper, which must then see only the original."""
        return False

    def remove(self) -> None:
        """If someone has wrapped the wrapper since, it stays, and only passes calls on."""
        self._around = None
        if getattr(self._owner, self._name) is self._wrapper:
            setattr(self._owner, self._name, self._stored)
