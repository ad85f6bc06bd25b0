"""What a user meets at a first start: the choice of a model, the demo, trust in a project, and one-time notices."""
