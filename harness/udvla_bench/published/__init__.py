"""Figures quoted from papers: their schema, and those that ship with the package."""
