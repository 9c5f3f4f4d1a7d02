"""Finding artifacts, uploading them and enqueueing their jobs."""
