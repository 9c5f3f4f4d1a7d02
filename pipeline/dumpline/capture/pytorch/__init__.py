"""This is the PyTorch side of the recorder. It is imported only once the job has imported PyTorch."""
