"""This package records from inside a training job. It imports a framework only if the job has loaded it."""
