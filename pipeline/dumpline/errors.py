"""Every error that Dumpline raises on purpose. Each message says what is wrong, where, and what to do."""


class DumplineError(Exception):
    """Base of Dumpline's errors."""


class UnsupportedDtype(DumplineError, TypeError):
    """The values are not numbers of a type that Dumpline measures."""
