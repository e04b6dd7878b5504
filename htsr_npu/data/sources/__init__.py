"""What `data import` reads: exports with their labels and logs, LongTS-Industrial, EasyR1 and questions in text."""
