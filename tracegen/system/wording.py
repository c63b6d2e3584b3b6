"""Numbers in sentences."""


def amount(count: float) -> str:
    """A count, or a mean of counts with one decimal."""
    return f"{count:,.1f}".removesuffix(".0")


def counted(count: float, noun: str) -> str:
    """A number with its noun, such as `1 step` or `1,024 launches`."""
    plural = noun[:-1] + "ies" if noun.endswith("py") else noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{amount(count)} {noun if count == 1 else plural}"
