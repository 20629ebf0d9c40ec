"""Whether dates such as `01/02/03` have the day, the month or the year first."""

import re
from collections.abc import Iterable

import numpy as np

from stream_kde.adapters.decoding.times import DAY, ORDERS
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.cells import Cells
from stream_kde.adapters.files.dates import read_moments
from stream_kde.adapters.settings.files import DateOrder
from stream_kde.arrays import Floats

_SHORT_BREAK = 6 * 3600
# As a header gives them, such as `MM/DD/YYYY` or the German `TT.MM.JJJJ`.
_STATED: dict[DateOrder, str] = {
    "dmy": r"\b(dd?|tt|jj)\Wmm?\W(yy|jj|aa)",
    "mdy": r"\bmm?\Wdd?\W(yy|aa)",
    "ymd": r"\byy\Wmm\Wdd",
}


def find_order(
    blocks: Iterable[Cells], heading: str, day: float | None
) -> tuple[DateOrder | None, str]:
    """The order of day, month and year (None if the dates need none), and a reason for the user.

    Blocks are read until only one order fits the dates. If several still do, the choice goes by
    continuity of the times, then by the columns' `heading`, then by `day`, the date in the file's
    name. The heading ranks low because a spreadsheet may rewrite the dates and leave it unchanged.
    """
    stated = next((o for o, form in _STATED.items() if re.search(form, heading, re.I)), None)
    minutes: dict[DateOrder, Floats] = dict.fromkeys(
        ORDERS, np.empty(0)
    )  # times read, to the minute
    example = ""
    for cells in blocks:
        if not example:
            # Most files start with the year, or name the month, and need no further look.
            plain, *ordered = (np.isfinite(_read(cells[:50], order)) for order in (None, *ORDERS))
            if not (needs_order := np.any(ordered, axis=0) & ~plain).any():
                return None, ""
            example = cells[int(needs_order.argmax())].as_py().strip()
        for order in ORDERS:
            times = _read(cells, order)
            minutes[order] = np.union1d(minutes[order], times[np.isfinite(times)] // 60 * 60)
        orders = list(possible := _possible(minutes))
        # Unless the header says so, nobody writes the month first with dots.
        is_dotted = orders[0] == "dmy" and not stated and re.search(r"\d\.\d\d?\.", example[:12])
        if len(orders) == 1 or is_dotted:
            return orders[0], ""
    if unbroken := _unbroken(possible):
        return unbroken, " (read otherwise, the times would jump)"
    if stated is not None and stated in orders:
        return stated, ", as the header says"
    if named := [order for order in orders if day in possible[order] // DAY * DAY]:
        return named[0], ", as in the file's name"
    if np.ptp(possible[orders[0]] // DAY) == 0:
        return orders[0], " (its only date could be read either way; --date-order settles it)"
    raise FileError(
        f"dates such as {example} could be {' or '.join(ORDERS[order] for order in orders)}; "
        f"say which with {' or '.join(f'--date-order {order}' for order in orders)}"
    )


def _read(cells: Cells, order: DateOrder | None) -> Floats:
    return read_moments(cells, order, dated=True)[0]


def _possible(minutes: dict[DateOrder, Floats]) -> dict[DateOrder, Floats]:
    """Keep the orders that give the most valid dates: 13/01 is valid only with the day first."""
    most = max(map(len, minutes.values()))
    spans = {order: np.ptp(own // DAY) for order, own in minutes.items() if len(own) == most}
    # Mistaking the day for the year makes the data span 365 times as long, so such an order goes.
    # Mistaking it for the month gives only 30 times, and stays, since readings may be monthly.
    return {o: minutes[o] for o, span in spans.items() if span <= 100 * min(spans.values())}


def _unbroken(minutes: dict[DateOrder, Floats]) -> DateOrder | None:
    """The one order in which the times have no long break, if there is one.

    Rows that go from `01/02 23:50` to `02/02 00:00` would jump by a month if read month first.
    """
    steps = {order: np.diff(own) for order, own in minutes.items() if len(own) > 2}
    jumps = sorted((own.max() / np.median(own), order) for order, own in steps.items())
    if not jumps:
        return None
    (least, order), (next_least, _), *_ = jumps
    is_unbroken = least < 10 or steps[order].max() < _SHORT_BREAK
    return order if is_unbroken and next_least > 10 * least else None
