"""The regression gate: runs against their baselines, in score and in speed."""
