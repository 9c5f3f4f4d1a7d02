"""Keys, records, jobs and findings: the values that every other part shares."""
