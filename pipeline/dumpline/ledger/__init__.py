"""Job state: what is to be done, who is doing it, and what could not be done."""
