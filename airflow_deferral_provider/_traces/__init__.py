"""
What a poke of a user's leaves behind: in memory, in XComs and on disk. Workers and helpers record it alike.

A ``snapshot`` has ``marks`` of all that the poke can reach. ``pins`` are the part of that which is stored, so
that another process can go on from it. A helper's ``report`` carries the traces of one poke to a worker.
"""
