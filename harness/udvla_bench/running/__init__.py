"""The worker pool and all that runs on it: evaluating, replaying, collecting, timing and serving."""
