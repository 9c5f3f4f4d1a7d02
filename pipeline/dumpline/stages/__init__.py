"""One function per stage. Each reads, writes its results and returns the jobs that follow; running it twice is safe."""
