"""Analyze many exports into one folder, with an index, a table of events, and what a later run need not ask again."""
