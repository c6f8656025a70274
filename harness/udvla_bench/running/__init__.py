"""From a suite and a policy to a run folder: plan, workers, policy replicas and their scheduler."""
