"""Every error that Dumpline raises on purpose. Each message says what is wrong, where, and what to do."""


class DumplineError(Exception):
    """Base of Dumpline's errors."""


class BadArgument(DumplineError, ValueError):
    """An argument, flag or setting has a value that cannot be used."""


class AnotherJob(BadArgument):
    """A run's name is held by another job than the one whose dump was given."""


class UnsupportedDtype(DumplineError, TypeError):
    """The values are not numbers of a type that Dumpline measures."""


class DumpNotFound(DumplineError):
    """A path holds no dump, or more than one."""


class NoDump(DumpNotFound):
    """A folder was read, and holds nothing that could be a dump."""


class SeveralDumps(DumpNotFound):
    """A folder holds the dumps of several jobs."""


class DumpChanged(DumplineError):
    """A dump's files changed in the middle of a scan."""


class RunNotFound(DumplineError, LookupError):
    """The store has no run of that name."""


class NodeNotFound(DumplineError, LookupError):
    """A name matches no node, or several where one is needed."""


class ValuesUnavailable(DumplineError):
    """A tensor's file is gone, has changed or cannot be read, or the dump holds only its statistics."""


class CannotReplay(DumplineError):
    """A run has no faulty call that can be run again, or PyTorch is not there to run it."""


class StoppedOnFault(DumplineError):
    """A callback with `stop_on_fault` has ended the job."""


class StoreError(DumplineError):
    """The store is damaged, or was written by a newer release."""


class Unavailable(DumplineError):
    """A store or broker cannot be reached or is full. Trying again later can succeed."""


class MissingObject(StoreError):
    """An object is not in the store."""


class BadFile(DumplineError):
    """One file of a dump cannot be used. The message is the cause; whoever catches it adds the path."""
