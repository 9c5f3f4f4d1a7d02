"""A loss or a gradient norm that leaves its band."""
