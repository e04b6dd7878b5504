"""verl's trainer, adapted: `adapter` holds every override, and calls the plain objects of the other modules."""
