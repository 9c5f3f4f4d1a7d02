"""Runs jobs: the runner that every worker uses, and the local pool."""
