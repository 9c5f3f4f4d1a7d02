"""Watchpoints: what a user calls wrong, on which tensors. `loading` reads them, and `checking` finds their hits."""
