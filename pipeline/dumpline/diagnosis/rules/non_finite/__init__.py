"""Where NaN or Inf began, and whether it did harm."""
