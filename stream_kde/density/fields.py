"""What is kept of each field by itself, so that a joint series says of it what it would alone."""

from typing import Self

import msgspec

from stream_kde.clock.held import Held
from stream_kde.density.moments import Moments
from stream_kde.density.ridge import Ridge
from stream_kde.sums.bank import Bank
from stream_kde.sums.lattice import Lattice


class Fields(msgspec.Struct):
    banks: list[Bank]  # one for each of several fields; a single field uses the series' own
    moments: list[Moments]
    ridge: Ridge

    @classmethod
    def new(cls, count: int, window: float | None) -> Self:
        banks = [Bank.new(Lattice.new(1), window) for _ in range(count if count > 1 else 0)]
        return cls(banks, [Moments.new()] * count, Ridge.new(count))

    def absorb(self, held: Held, series: Bank) -> None:
        """The bank of the whole `series` has taken these readings already."""
        for field, moments in enumerate(self.moments):
            own, bank = held, series
            if self.banks:
                own, bank = held.with_values(held.values[:, field : field + 1]), self.banks[field]
                bank.absorb(own)
            self.moments[field] = moments.after(own, bank.blocks["clock"][: bank.closed + 1].copy())
