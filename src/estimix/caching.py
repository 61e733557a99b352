"""``functools.cached_property``, without the lock that it takes in Python 3.11.

All instances of a class share that lock, so threads wait on each other's fits, and a process forked while
another thread holds it never gets it.
"""

import functools
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
