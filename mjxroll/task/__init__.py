"""What a task is: the model, the terms, and the view that terms read."""
