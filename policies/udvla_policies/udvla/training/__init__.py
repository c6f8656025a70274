"""Training UD-VLA: one recipe format and one loop, from nano on a CPU core to 8B on many GPUs."""
