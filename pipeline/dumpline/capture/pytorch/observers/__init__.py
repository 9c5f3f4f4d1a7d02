"""Watch the job for what its tensors' statistics cannot show. Each file makes one kind of observation, or two."""
