"""Our trainers: one adapter to verl's, and the plain objects that it calls."""
