"""How a run is laid out in a store. No other part knows a key or a column type."""
