"""The relay's rule: send a reading only when holding the last one would break a promise.

The sensor is at x, and the receiver holds y, the last reading sent. R is the range of x in this
period or the one before, whichever is wider. In every period:

    distribution  the share of the time below any level differs by `distribution` at most
    total         the integrals of x and y differ by `total` × the integral of |x| at most
    peaks         the highest and the lowest y are within `peaks` × R of those of x
    lag           y is within `lag` × R of x, and within `tolerance`

A field's *account* records the errors that holding has caused so far. From it, `read` works out
when a promise would break. That assumes nothing about later readings, so it needs no signal model.

The distribution's error at a level is the time that x has spent at or below it, less that of y. The
axis of values is cut into about a hundred *cells*, each with an upper and a lower bound on the
error within it. Joining cells only loosens the bounds, so the promise holds in fixed memory.

This file stands alone and uses no numpy: numba compiles it, and MicroPython runs it as it is.
"""

from array import array

try:
    from typing import Any

    from stream_kde.jit import compiled
except ImportError:

    def compiled(function: "Any") -> "Any":  # type: ignore[misc]
        return function


INF, NAN = float("inf"), float("nan")

# An account is one array of numbers, and these are its indices. The settings come first.
PERIOD, DISTRIBUTION, TOTAL, PEAKS, LAG, TOLERANCE, HEARTBEAT, SPEC_LOW, SPEC_HIGH = range(9)
# Errors are counted up to the time BOOKED_TO. IN_STEP is false if the next reading must be sent.
X, Y, READ_AT, SENT_AT, BOOKED_TO, SPACING, IN_STEP = range(9, 16)
# Of the open period. FURTHEST is the largest |x - y|, EXCESS is ∫(x - y) and MAGNITUDE is ∫|x|.
# GRAIN is the seconds by which a cell's bounds may be loosened to save room.
END, LENGTH, RANGE_BEFORE, X_LOW, X_HIGH, Y_LOW, Y_HIGH, FURTHEST = range(16, 24)
EXCESS, MAGNITUDE, GRAIN, CELLS_END = range(24, 28)
WORST = 28  # four places: each promise's worst error in the periods that have closed
# The cells follow, in order of level. Each has its lowest level, the most that the error can be
# over and under 0, and the seconds that x or y has spent inside it.
CELLS, OVER, UNDER, VISITED, CELL = 32, 1, 2, 3, 4
SIZE = CELLS + 116 * CELL

_INSTANT = 1e-9  # of a period: a shorter hold is only the rounding of its stamps
_FINEST = 5e-4  # of a period: a cell is not worth splitting for less time than this


def new_account(
    period: float = 86_400,
    distribution: float = 0.05,
    total: float = 0.02,
    peaks: float = 0.05,
    lag: float = 0.25,
    tolerance: float = INF,
    heartbeat: float = INF,
    spec: "tuple[float, float]" = (-INF, INF),
) -> "array[float]":
    """The account of one field that has had no reading yet."""
    account = array("d", [0.0] * SIZE)
    for place, setting in enumerate(
        (period, distribution, total, peaks, lag, tolerance, heartbeat)
    ):
        account[place] = setting
    account[SPEC_LOW], account[SPEC_HIGH] = spec
    account[X] = account[Y] = NAN
    account[READ_AT] = account[SENT_AT] = account[BOOKED_TO] = account[END] = -INF
    return account


class Gate:
    """Decides for one sensor's messages, with an account for each of their fields.

    A receiver holds a `stamped` message from its own time, and any other from when it is sent.
    """

    def __init__(self, accounts: "list[array[float]]", stamped: bool = True) -> None:
        self.accounts, self.stamped = accounts, stamped
        self.due = INF
        """When the withheld message must go, unless another has come by then."""
        self._withheld: list[Any] = []
        self._time = -INF

    def offer(self, values: "Any", time: float, message: "Any") -> "list[Any]":
        """Take a message's values. Returns what to send: perhaps an overdue one, perhaps this."""
        going = [] if self._time <= time <= self.due else self._release(time)
        self._withheld, self._time, self.due = [message], time, INF
        for field, account in enumerate(self.accounts):
            self.due = min(self.due, read(account, float(values[field]), time))
        return going + self.poll(time)

    def poll(self, now: float) -> "list[Any]":
        """Let time pass. Returns the withheld message if it has fallen due."""
        return self._release(now) if now >= self.due or self.due == -INF else []

    def _release(self, now: float) -> "list[Any]":
        for account in self.accounts if self._withheld else ():
            sent(account, self._time if self.stamped else now)
        going, self._withheld, self.due = self._withheld, [], INF
        return going


@compiled
def read(account: "Any", value: float, time: float) -> float:
    """Take a reading. Returns when it falls due, or -INF if it is to be sent at once.

    A value that is not finite starts a gap. A reading from before the latest one cannot be judged.
    """
    value = value if abs(value) < INF else NAN
    if not account[READ_AT] <= time < INF:
        # Receivers differ in whether they hold a late reading, so the next one must go too.
        account[IN_STEP] = False
        return -INF
    hold_until(account, time)
    spacing = time - account[READ_AT]
    expected = time + min(spacing, account[SPACING])
    account[X], account[READ_AT], account[SPACING] = value, time, spacing
    if not account[IN_STEP] or _side(account, value) != _side(account, account[Y]):
        account[IN_STEP] = True
        return -INF
    # What would fall due before the next reading is expected may as well go now.
    due = min(_first_break(account), account[SENT_AT] + account[HEARTBEAT])
    return due if due > time and due >= expected else -INF


@compiled
def sent(account: "Any", since: float) -> None:
    """Note that the receiver holds the latest reading from this time on."""
    hold_until(account, since)
    account[Y], account[SENT_AT] = account[X], account[BOOKED_TO]


@compiled
def _side(account: "Any", value: float) -> int:
    """Below the limits, within them, above them, or in a gap."""
    if value != value:
        return 2
    return -1 if value < account[SPEC_LOW] else 1 if value > account[SPEC_HIGH] else 0


@compiled
def _first_break(account: "Any") -> float:
    """When holding y would break a promise, if x stayed where it is."""
    x, y, now = account[X], account[Y], account[BOOKED_TO]
    if x == y or x != x:
        return INF
    distance, allowed = abs(x - y), account[TOTAL] * abs(x)
    low, high = min(account[X_LOW], x), max(account[X_HIGH], x)
    scale = max(high - low, account[RANGE_BEFORE])
    off_peaks = max(abs(high - max(account[Y_HIGH], y)), abs(low - min(account[Y_LOW], y)))
    if distance > min(account[LAG] * scale, account[TOLERANCE]) or distance == INF:
        return -INF
    if off_peaks > account[PEAKS] * scale:
        return -INF

    seconds = account[DISTRIBUTION] * account[LENGTH] - _error_between(account, x, y)
    if distance > allowed:
        spent = account[EXCESS] if x > y else -account[EXCESS]
        seconds = min(seconds, (account[TOTAL] * account[MAGNITUDE] - spent) / (distance - allowed))
    if now + seconds < account[END]:
        return float(now + seconds)
    # No promise breaks in this period. The next starts with no allowance saved up, and with y as
    # its only peak, so a large enough distance breaks one at once.
    if distance > min(min(account[PEAKS], account[LAG]) * (high - low), allowed):
        return float(account[END])
    # Else only the distribution can break. Allow half, since daylight saving may shorten a day.
    return float(account[END] + min(account[DISTRIBUTION], 1) * account[LENGTH] / 2)


@compiled
def hold_until(account: "Any", time: float) -> None:
    """Add the errors of holding x and y up to this time, and close the periods that end by then."""
    if not time < INF:
        return
    period = account[PERIOD]
    for _ in range(2):
        if time >= account[END]:
            # Whole periods with no reading in them are booked as one.
            number = time // period
            skipping = number * period > account[END] + period / 2
            next_period(account, (number if skipping else number + 1) * period, period)
    _book(account, time)


@compiled
def next_period(account: "Any", end: float, length: float) -> None:
    """Close the open period, and open one that ends at `end`."""
    _book(account, account[END])
    for promise, error in enumerate(errors(account)):
        account[WORST + promise] = error
    account[RANGE_BEFORE] = max(account[X_HIGH] - account[X_LOW], 0.0)
    account[END], account[LENGTH] = end, length
    account[X_LOW] = account[Y_LOW] = INF
    account[X_HIGH] = account[Y_HIGH] = -INF
    account[FURTHEST] = account[EXCESS] = account[MAGNITUDE] = 0.0
    account[GRAIN], account[CELLS_END] = _FINEST * length, CELLS + CELL
    account[CELLS] = -INF
    account[CELLS + OVER] = account[CELLS + UNDER] = account[CELLS + VISITED] = 0.0


@compiled
def errors(account: "Any") -> "tuple[float, float, float, float]":
    """The worst errors so far: distribution (an upper bound), total, peaks and lag."""
    most = 0.0
    for cell in range(CELLS, int(account[CELLS_END]), CELL):
        most = max(most, account[cell + OVER], account[cell + UNDER])
    scale = max(account[X_HIGH] - account[X_LOW], account[RANGE_BEFORE])
    high, low = account[X_HIGH] - account[Y_HIGH], account[Y_LOW] - account[X_LOW]
    return (
        _worse(account[WORST], most, account[LENGTH]),
        _worse(account[WORST + 1], abs(account[EXCESS]), account[MAGNITUDE]),
        _worse(account[WORST + 2], max(abs(high), abs(low)), scale),
        _worse(account[WORST + 3], account[FURTHEST], scale),
    )


@compiled
def _worse(worst: float, error: float, scale: float) -> float:
    return error / scale if scale > 0 and error > worst * scale else worst


@compiled
def _book(account: "Any", time: float) -> None:
    """Add the errors of holding x and y from BOOKED_TO up to `time`, within the open period."""
    x, y, seconds = account[X], account[Y], time - account[BOOKED_TO]
    if not seconds > 0:
        return
    account[BOOKED_TO] = time
    if x != x or y != y or seconds < _INSTANT * account[LENGTH]:
        return
    account[X_LOW], account[X_HIGH] = min(account[X_LOW], x), max(account[X_HIGH], x)
    account[Y_LOW], account[Y_HIGH] = min(account[Y_LOW], y), max(account[Y_HIGH], y)
    account[MAGNITUDE] += abs(x) * seconds
    if x != y:
        account[EXCESS] += (x - y) * seconds
        account[FURTHEST] = max(account[FURTHEST], abs(x - y))
        _add_error(account, x, y, seconds)


@compiled
def _error_between(account: "Any", x: float, y: float) -> float:
    """The worst distribution error at levels between x and y, on the side that holding worsens."""
    bound = OVER if x < y else UNDER
    cell, most = _cell_of(account, min(x, y)), -INF
    while cell < account[CELLS_END] and account[cell] < max(x, y):
        most = max(most, account[cell + bound])
        cell += CELL
    return float(most)


@compiled
def _add_error(account: "Any", x: float, y: float, seconds: float) -> None:
    """Add `seconds` of distribution error at every level between x and y."""
    low, high = min(x, y), max(x, y)
    first = _visit(account, low, seconds, high - low)
    last = _visit(account, high, seconds, high - low)
    grows, shrinks = (OVER, UNDER) if x < y else (UNDER, OVER)
    for cell in range(first, last, CELL):
        account[cell + grows] += seconds
        # In a cell that is only partly covered, some levels keep their error.
        if account[cell] >= low:
            account[cell + shrinks] -= seconds
    if account[last] < high:
        account[last + grows] += seconds
    if account[CELLS_END] > SIZE - 2 * CELL:
        _join_cells(account)


@compiled
def _cell_of(account: "Any", level: float) -> int:
    cell, count = CELLS, (int(account[CELLS_END]) - CELLS) // CELL
    while count > 1:
        half = count >> 1
        cell += CELL * half if account[cell + CELL * half] <= level else 0
        count -= half
    return cell


@compiled
def _visit(account: "Any", level: float, seconds: float, distance: float) -> int:
    """The cell that contains `level`, after splitting it there unless that would gain little.

    If x or y lies inside a cell, and not on its edge, the cell's bounds loosen. That is accepted if
    the hold is brief, and the cell is seldom visited and under four times the `distance` |x - y|.
    """
    cell = _cell_of(account, level)
    if account[cell] == level:
        return cell
    account[cell + VISITED] += seconds
    width = account[cell + CELL] - account[cell] if cell + CELL < account[CELLS_END] else INF
    brief = seconds < _FINEST * account[LENGTH]
    if brief and width < 4 * distance and account[cell + VISITED] <= account[GRAIN]:
        return cell
    account[cell + VISITED] = (account[cell + VISITED] - seconds) / 2
    for place in range(int(account[CELLS_END]) - 1, cell - 1, -1):
        account[place + CELL] = account[place]
    account[CELLS_END] += CELL
    account[cell + CELL] = level
    return cell + CELL


@compiled
def _join_cells(account: "Any") -> None:
    """Free a quarter of the cells, by joining neighbours that are alike and seldom visited."""
    while account[CELLS_END] > SIZE * 3 // 4:
        kept = CELLS
        for cell in range(CELLS + CELL, int(account[CELLS_END]), CELL):
            over, under = account[cell + OVER], account[cell + UNDER]
            visited = account[cell + VISITED]
            unlike = abs(account[kept + OVER] - over) + abs(account[kept + UNDER] - under)
            cost = unlike + account[kept + VISITED] + visited
            # The edge at x stays, so that levels which x has yet to reach keep their own bounds.
            if cost > account[GRAIN] or account[cell] == account[X]:
                kept += CELL
                account[kept] = account[cell]
            else:
                over, under = max(account[kept + OVER], over), max(account[kept + UNDER], under)
                visited += account[kept + VISITED]
            account[kept + OVER], account[kept + UNDER] = over, under
            account[kept + VISITED] = visited
        account[CELLS_END] = kept + CELL
        if account[CELLS_END] > SIZE * 3 // 4:
            account[GRAIN] *= 1.25
