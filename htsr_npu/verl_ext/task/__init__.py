"""The task as verl sees it: its datasets, its rewards and its tool loop."""
