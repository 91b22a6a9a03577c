"""The triggerer's end of ``_helpers``: ``source`` takes a helper from the ``pool`` for each poke."""
