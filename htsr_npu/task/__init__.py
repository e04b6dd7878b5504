"""What is asked and what an answer is: levels, the claim, prompts and the equipment catalogue."""
