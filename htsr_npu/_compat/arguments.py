"""Let a function or a class be called with the names that its arguments had in an earlier release."""

import inspect
from functools import cache, wraps
from typing import Any


@cache
def with_old_arguments(current: Any, renames: tuple[tuple[str, str], ...]) -> Any:
    """`renames` pairs each old name with today's. A class also gets the old names as attributes."""
    new_names, old_names = dict(renames), {new: old for old, new in renames}

    def translated(keywords: dict[str, Any]) -> dict[str, Any]:
        return {new_names.get(name, name): value for name, value in keywords.items()}

    signature = inspect.signature(current)
    parameters = [each.replace(name=old_names.get(each.name, each.name)) for each in signature.parameters.values()]
    signature = signature.replace(parameters=parameters)

    if not isinstance(current, type):

        @wraps(current)
        def function(*arguments: Any, **keywords: Any) -> Any:
            return current(*arguments, **translated(keywords))

        vars(function)["__signature__"] = signature
        return function

    for old, new in renames:
        setattr(current, old, property(lambda self, new=new: getattr(self, new)))  # type: ignore[misc]

    # A pickle holds an instance's fields by name, and makes the instance without calling its class.
    if not hasattr(current, "__setstate__"):
        current.__setstate__ = lambda self, state: vars(self).update(translated(state))  # type: ignore[attr-defined]

    def blank_instance(cls: type, *_: Any, **__: Any) -> Any:
        return object.__new__(current if cls is alias else cls)

    class OldClass(type):
        """Makes instances of today's class, so that they equal those which the package itself returns."""

        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return type.__call__(current if cls is alias else cls, *arguments, **translated(keywords))

        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(current if cls is alias else cls, instance)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return type.__subclasscheck__(current if cls is alias else cls, subclass)

    namespace = {"__signature__": signature, "__doc__": current.__doc__, "__new__": blank_instance}
    alias = OldClass(current.__name__, (current,), namespace)
    return alias
