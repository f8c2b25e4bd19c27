"""A `cached_property` that is safe across a fork.

Before Python 3.12, the standard one holds a lock that all instances share. If an application forks while one of our
threads has that lock, the child can never read the property again.
"""

import functools
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
