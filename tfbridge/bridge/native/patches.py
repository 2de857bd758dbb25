"""A replacement for one of TensorFlow's methods that can be taken back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Patch:
    owner: Any
    """A class or a module."""
    name: str
    replacement: Callable[..., Any]
    """Takes the stock method, and then its arguments. It must change nothing while the bridge is off."""
    _installed: Any = None

    def apply(self) -> None:
        if self._installed is None:
            stock = getattr(self.owner, self.name)

            @functools.wraps(stock)
            def patched(*args: Any, **kwargs: Any) -> Any:
                return self.replacement(stock, *args, **kwargs)

            self._installed = patched
            setattr(self.owner, self.name, patched)

    def undo(self) -> None:
        """It stays if another library has patched over it since, as that patch would be lost."""
        if getattr(self.owner, self.name) is self._installed:
            setattr(self.owner, self.name, self._installed.__wrapped__)
            self._installed = None
