"""What MindSpore's `save_graphs` leaves: the graph after each pass of the compiler."""
