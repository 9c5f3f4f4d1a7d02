"""The routes under /api/v1, each with the shapes of its request and its answer."""
