"""What `data import` reads: exports with their labels, LongTS-Industrial and EasyR1."""
