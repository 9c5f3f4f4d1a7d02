"""Training programs that try the rules for silent errors: `python PROGRAM OUT_DIR [--fixed]`.

Those in `healthy` are correct. Each in `faulty` has one mistake, marked `# FAULT`, which `--fixed` takes out. The
answers in `faulty/expected.json` are model-labelled. The repository's root must be on `PYTHONPATH`.
"""
