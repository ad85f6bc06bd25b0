"""What the pure policies need from the world: facts from the disk, and a user's own functions."""
