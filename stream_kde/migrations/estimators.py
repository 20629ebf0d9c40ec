"""The whole state of a `StreamKDE` or a `PaperKDE`, migrated part by part."""

from typing import Any

from stream_kde.migrations.bank_state import migrate_bank, migrate_sums
from stream_kde.migrations.clock_state import migrate_timeline
from stream_kde.migrations.density_state import migrate_fields
from stream_kde.migrations.thinning_state import migrate_thinning


def migrate_measured(saved: dict[str, Any], version: int) -> dict[str, Any]:
    saved["timeline"] = migrate_timeline(saved["timeline"], version)
    if sums := saved.get("sums"):
        # The fields of version 1 are read from its bank, before that is migrated.
        sums["fields"] = migrate_fields(sums, version)
        saved["sums"] = migrate_sums(sums, version)
    saved["thinning"] = migrate_thinning(saved, version)
    return saved


def migrate_paper(saved: dict[str, Any], version: int) -> dict[str, Any]:
    saved["timeline"] = migrate_timeline(saved["timeline"], version)
    if lanes := saved.get("lanes"):
        lanes["bank"] = migrate_bank(lanes["bank"], version)
    return saved
