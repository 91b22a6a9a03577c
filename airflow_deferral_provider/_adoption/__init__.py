"""What a task is and how it will wait, and how a task that is not ours is made to defer."""
