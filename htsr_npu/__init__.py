"""Hierarchical time-series reasoning, trained with verl on an Ascend NPU, an NVIDIA GPU or a CPU."""
