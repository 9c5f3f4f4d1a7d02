"""The command line. Commands import what they call when they run, so that `--help` stays quick."""
