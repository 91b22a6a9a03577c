from pathlib import Path


def contents(path):
    return Path(path).exists() and Path(path).read_text()
