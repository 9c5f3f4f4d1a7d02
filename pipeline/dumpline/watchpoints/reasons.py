"""Why a tensor could not be checked."""

from enum import IntFlag


class Reason(IntFlag):
    """Bits of an error code. Those up to 32 have MindInsight's values, and all are stored, so none may change."""

    NAN = 1
    INF = 2
    NO_PREVIOUS = 4
    NO_VALUES = 32
    PREVIOUS_NON_FINITE = 64
    RESHAPED = 128
    NO_STATISTIC = 256
    NO_OVERFLOW_RECORDS = 512
    SHORT_HISTORY = 1024
    FEW_RANKS = 2048
    NO_LIMITS = 4096


_WORDS = {
    Reason.NAN: "it holds NaN",
    Reason.INF: "it holds Inf",
    Reason.NO_PREVIOUS: "it has no previous value in the dump",
    Reason.NO_VALUES: "its values were not dumped, or can no longer be read",
    Reason.PREVIOUS_NON_FINITE: "its previous value holds NaN or Inf",
    Reason.RESHAPED: "its previous value has another shape",
    Reason.NO_STATISTIC: "the dump does not give the statistic",
    Reason.NO_OVERFLOW_RECORDS: "the dump has no device overflow records",
    Reason.SHORT_HISTORY: "too few earlier steps have it",
    Reason.FEW_RANKS: "too few ranks have it",
    Reason.NO_LIMITS: "its limits are unknown, or it has values beyond them",
}


def explain(code: int) -> str:
    return "; ".join(_WORDS[each] for each in Reason(code))
