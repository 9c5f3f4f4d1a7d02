"""The producer side: finding what is new in a dump, storing its descriptors and enqueueing its jobs."""
