from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "note", "warning", "error"]
    check: str
    message: str
    cure: str = ""
