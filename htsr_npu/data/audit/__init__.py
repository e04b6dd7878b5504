"""Check whether a dataset can be gamed: by a policy that never looks, by its balance, or by leaks between splits."""
