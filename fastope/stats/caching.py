"""What `functools.cached_property` is for a method that takes arguments."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def cached_method(method: Method) -> Method:
    """Unlike with `functools.cache`, the results are freed with their object."""

    @wraps(method)
    def cached(self: Any, *arguments: Any) -> Any:
        known, key = vars(self).setdefault("_known", {}), (method, arguments)
        if key not in known:
            known[key] = method(self, *arguments)
        return known[key]

    return cast(Method, cached)
