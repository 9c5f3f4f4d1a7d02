"""A plain folder of `.npy`, `.npz` and `.safetensors` files."""
