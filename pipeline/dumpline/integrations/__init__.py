"""Attach the recorder to a training framework, or to a job that is not changed at all."""
