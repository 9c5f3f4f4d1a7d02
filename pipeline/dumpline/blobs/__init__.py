"""Where bytes live: stores of results, and the sources that dumps are read from."""
