"""What the user and the project tell every agent."""
