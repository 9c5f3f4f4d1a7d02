"""Runs a recording's faulty call again, and writes a script that does."""
