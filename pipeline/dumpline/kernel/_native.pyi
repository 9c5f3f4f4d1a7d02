from collections.abc import Callable

from dumpline.kernel.change_sums import SumPairs
from dumpline.kernel.dtypes import Buffer
from dumpline.kernel.paths import Stream

def paths() -> dict[str, tuple[Callable[[str, Buffer], bytes], Callable[[str, int], Stream], SumPairs]]: ...
