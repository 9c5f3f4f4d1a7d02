"""Dumpline finds the operator, rank and step at which a training job first went wrong."""

__version__ = "0.1.0"
