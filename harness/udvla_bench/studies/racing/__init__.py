"""A race: several policies on the same episodes, each dropped as soon as another is shown to be better."""
