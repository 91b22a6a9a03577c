"""Write the results into docs/performance.md."""


def write() -> None:
    pass
