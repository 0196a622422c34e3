"""A `cached_property` that is safe across `fork`. Importing this does not import Numba."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """As in Python 3.12. In 3.11 all instances share one lock, which a child could inherit held."""

        def __init__(self, method):
            self._method, self.__doc__ = method, method.__doc__

        def __get__(self, instance, owner):
            if instance is None:
                return self
            return vars(instance).setdefault(self._method.__name__, self._method(instance))
