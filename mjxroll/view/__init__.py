"""What a term sees: the view `s`, and the working copy of one env behind it."""
