"""Every observer that is always on."""

from dumpline.capture.pytorch.observers.observer import Observer

OBSERVERS: list[type[Observer]] = []
