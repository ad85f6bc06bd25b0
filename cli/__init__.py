"""What a person touches: the commands, the terminal and the inspector."""
