"""Doctor's checks, by subject. Each takes a `CheckContext` and yields findings."""
