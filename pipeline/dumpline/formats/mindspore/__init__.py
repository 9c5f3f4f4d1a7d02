"""MindSpore dumps, from 1.10 to 2.10. `docs/formats.md` has the facts that this code relies on."""
