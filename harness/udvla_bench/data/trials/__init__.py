"""Turning files of trials into run folders."""
