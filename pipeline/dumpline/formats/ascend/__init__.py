"""What MindSpore writes only on Ascend: binary operator files, overflow records, and tensors in device layout."""
