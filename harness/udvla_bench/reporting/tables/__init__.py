"""Each kind of table, built from the analysis of runs."""
