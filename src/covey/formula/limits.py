"""How large a design may be. Each limit is checked before what it bounds is made."""

MOST_COEFFICIENTS = 5_000
MOST_CELLS = 10**9
# Of all the group terms; of a level in one correlated term; and of a smooth.
MOST_EFFECTS, MOST_CORRELATED, MOST_KNOTS = 2_000_000, 20, 200


def check_width(columns: int, blame: str = "") -> None:
    if columns > MOST_COEFFICIENTS:
        raise ValueError(
            f"The model would have {columns:,} coefficients or more, past the limit of "
            f"{MOST_COEFFICIENTS:,}.{blame}"
        )


def check_cells(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"The design would have {rows:,} rows and {columns:,} cells in each, past the "
            f"limit of {MOST_CELLS:,} cells. Use fewer terms, levels or rows."
        )
