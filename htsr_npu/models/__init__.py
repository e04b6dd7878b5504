"""Fetch, load and merge models. Only `adapter`, `loading`, `merge_weights` and `tiny` import torch."""
