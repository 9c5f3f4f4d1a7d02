"""Dumpline's Celery workers: `celery -A dumpline_workers worker`."""
