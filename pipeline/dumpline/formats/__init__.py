"""One reader per dump or graph format. No other part knows a file format."""
