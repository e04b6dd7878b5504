"""How fast training, the checks and the data commands are, and how much memory they take."""
