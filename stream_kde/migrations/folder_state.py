"""Brings a state folder's database up to date. The caller runs the SQL.

Version 1 had no history, and version 2 kept it in a second file. The rows of series need no step
here, since each carries its own version.
"""

HISTORY_FILE = "history.sqlite"
"""Version 2's second file. If it is there, the caller attaches it under the name `history`."""

# That file kept `clock` once a series, in the table `filed`. Series that were reset are left out.
_OLD_SPANS = """
SELECT series, start, length, clock, data FROM history.spans JOIN history.filed USING (series)
WHERE series IN (SELECT name FROM saved WHERE kind = 'series' AND length(data) > 0)
"""
_NO_SPANS = "SELECT '' AS series, 0 AS start, 0 AS length, 0 AS clock, x'' AS data WHERE false"


def view_as_current(has_history: bool) -> str:
    """Lets one connection read an old folder as if it were migrated, without changing it."""
    return f"CREATE TEMP VIEW spans AS {_OLD_SPANS if has_history else _NO_SPANS};"


def migrate_folder(has_history: bool) -> str:
    """Fills today's tables, which the caller has just created."""
    return f"INSERT INTO main.spans {_OLD_SPANS};" if has_history else ""
