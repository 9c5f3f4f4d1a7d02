"""The recorder's adapter for MindSpore in PyNative mode."""
