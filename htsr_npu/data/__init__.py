"""Datasets in the columns that verl reads: questions, splits, simulation and import."""
