"""Figures quoted from papers: their format, and what can be worked out from them."""
