"""A scripted expert for all 34 CALVIN tasks, from privileged state."""
