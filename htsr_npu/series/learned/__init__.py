"""The learned detector: boosted trees on features of a window's readings. Only fitting it needs scikit-learn."""
