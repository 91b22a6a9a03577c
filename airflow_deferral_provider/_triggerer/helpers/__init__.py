"""
The triggerer's end of ``_helpers``: ``source`` takes a helper from the ``pool`` for each poke.

- A fork costs several times as much CPU as a poke. So each DAG file has a lane, which keeps its turn for up
  to 5 s. One file gets at most four fifths of the helpers.
- A poke that has outlasted ``request_timeout`` no longer counts towards ``max_helpers``. A file may have half
  as many of those, and all files together twice as many.
- If a helper dies while it loads a file, each file that was in line is tried once more on a helper of its
  own. No poke is ever tried again. Another helper also starts if a file needs a different module of the same
  name, or while one is slow to load.
- A helper ends when it has been idle for 150 s, and as soon as its triggerer does, even after ``kill -9``.
"""
