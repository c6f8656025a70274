"""Figures, as PNG, PDF or SVG. The same runs give the same bytes."""
