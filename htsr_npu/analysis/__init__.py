"""From a plant's export to a diagnosis of it."""
