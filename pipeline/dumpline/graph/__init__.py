"""The graph model: operators, parameters and constants, and what flows between them."""
