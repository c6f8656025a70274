"""Reference policies without weights: a ceiling, a floor and a recording."""
