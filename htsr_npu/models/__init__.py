"""Fetch, load, sample from and merge models. `hub` needs no torch; the other modules do."""
