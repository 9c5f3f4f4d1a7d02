"""One file or package for each rule. `diagnosis/registry.py` lists them."""
