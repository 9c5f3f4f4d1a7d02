"""Keep a rerun away from an object of the job's that cannot be copied beforehand."""

import copy
import operator
import pickle
from collections.abc import Callable
from typing import Any

from dumpline.capture.pytorch.fence import Abandoned


class LateCopy:
    """Most such objects, as a tokenizer or an open file, are never used by the model, and cost nothing."""

    def __init__(self, original: Any, *, may_copy: bool) -> None:
        self.kind, self._original, self._may_copy, self._twins = type(original), original, may_copy, list[Any]()

    @property
    def is_changed(self) -> bool:
        try:
            return any(pickle.dumps(twin) != pickle.dumps(self._original) for twin in self._twins)
        except Exception:
            return True

    def get(self) -> Any:
        refusal = Abandoned(f"it would have used the job's {self.kind.__name__} object, which cannot be copied")
        if not self._may_copy:
            raise refusal
        try:
            self._twins = self._twins or [copy.deepcopy(self._original)]
        except Exception:
            raise refusal from None
        return self._twins[0]


class StandIn:
    """Passes each use on to a copy that is made at the first, or abandons the rerun."""

    def __init__(self, late: LateCopy) -> None:
        object.__setattr__(self, "late", late)

    def __getattribute__(self, name: str) -> Any:
        late = object.__getattribute__(self, "late")
        return late.kind if name == "__class__" else getattr(late.get(), name)


def _passed_on(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(object.__getattribute__(self, "late").get(), *args, **kwargs)


# Python looks these up on the class. Any other operator raises TypeError, which ends the rerun too.
for _function in (bool, hash, iter, len, next, str, setattr, delattr):
    setattr(StandIn, f"__{_function.__name__}__", _passed_on(_function))
for _name in ("call", "contains", "eq", "getitem", "setitem", "delitem"):
    setattr(StandIn, f"__{_name}__", _passed_on(getattr(operator, _name)))
