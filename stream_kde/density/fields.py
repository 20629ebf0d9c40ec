"""What is kept of each field by itself, so that a joint series says of it what it would alone."""

from typing import Self

import msgspec

from stream_kde.clock.timeline import Held
from stream_kde.density.ridge import Ridge
from stream_kde.sums.bank import Bank
from stream_kde.sums.lattice import Lattice


class Fields(msgspec.Struct):
    banks: list[Bank]  # one for each of several fields; a single field has the series' own
    ridge: Ridge

    @classmethod
    def new(cls, count: int, window: float | None) -> Self:
        banks = [Bank.new(Lattice.new(1), window) for _ in range(count if count > 1 else 0)]
        return cls(banks, Ridge.new(count))

    def absorb(self, held: Held) -> None:
        for field, bank in enumerate(self.banks):
            bank.absorb(held.with_values(held.values[:, field : field + 1]))
