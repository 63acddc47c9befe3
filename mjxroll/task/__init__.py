"""What a task and a term are, and how a task is bound to its compiled model."""
