"""Recording inside a training job. Neither framework is imported unless the job has loaded it."""
