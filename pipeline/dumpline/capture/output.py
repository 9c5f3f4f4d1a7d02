"""Put a rank's finished steps on disk, and account for those that cannot be."""

from collections.abc import Callable

from dumpline.capture.folder import RankFolder
from dumpline.capture.step_record import StepRecord
from dumpline.capture.value_files import ValueFiles
from dumpline.capture.writing import StepWriter


class Output:
    """The training thread does the writing."""

    def __init__(self, folder: RankFolder, writer: StepWriter, warn: Callable[[str], None]) -> None:
        self._folder, self._writer, self._warn = folder, writer, warn

    def open(self) -> None:
        try:
            self._folder.open()
        except OSError as error:
            self._warn(f"{self._folder.path} cannot be written: {error.strerror}")

    def values(self, step: int) -> ValueFiles:
        return ValueFiles(self._folder, step)

    def write(self, record: StepRecord, values: ValueFiles, *, for_good: bool) -> None:
        try:
            self._writer.write(record, values, for_good=for_good)
        except Exception as error:
            Output.lose(self, record, values, error)
        else:
            if failure := values.failure:
                self._warn(f"The values of step {record.step} could not be written: {failure.strerror}")
            record.release()

    def lose(self, record: StepRecord, values: ValueFiles, error: Exception) -> None:
        cause = error.strerror if isinstance(error, OSError) else f"the recorder failed with {error!r:.200}"
        values.discard()
        self._folder.note_lost(record.step, record.step, f"it could not be written: {cause}")
        self._warn(f"Step {record.step} could not be written to {self._folder.path}: {cause}")
        record.release()

    def save_status(self) -> None:
        self._folder.save_status()

    def close(self) -> None:
        self._folder.status.closed = True
        self._folder.save_status()
