"""What `dumpline run` puts on a job's PYTHONPATH. Nothing imports it as a package."""
