"""What `dumpline.Recorder` writes. docs/recording-format.md describes it."""
