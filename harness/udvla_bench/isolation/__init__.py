"""Objects that live in child processes, where a crash or a hang harms nothing else."""
