"""Run parts of the job again on changed inputs, to see what no single pass shows. They are off unless asked for."""
