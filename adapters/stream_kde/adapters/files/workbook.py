"""The sheets of an xlsx, xls or ods workbook, as text files.

Calamine, the library that reads them, holds a sheet as a grid up to its furthest cell, and aborts
the process if that does not fit. So this module runs as a separate program, with limited memory.
"""

import csv
import json
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import IO, Any

MOST_BYTES = 2 << 30
_UNREADABLE = 3
_DAY_ZERO = datetime(1899, 12, 31)


class WorkbookError(Exception):
    """Its message names the cause."""


def export(file: IO[bytes], folder: Path, only: str | None) -> dict[str, Path]:
    """The visible sheets, or `only` one, by name. Those of several columns end in `.csv`."""
    command = [sys.executable, "-P", __file__, str(folder), only or ""]
    done = subprocess.run(command, stdin=file, capture_output=True, check=False)
    if done.returncode == _UNREADABLE:
        raise WorkbookError(json.loads(done.stdout))
    if done.returncode:
        raise WorkbookError(
            f"the workbook is damaged, or a sheet needs more than the limit of {MOST_BYTES >> 30} "
            "GiB; clear any stray cell far from the table, or save the sheet as CSV"
        )
    return {name: folder / file for name, file in json.loads(done.stdout).items()}


def _write_sheets(folder: Path, only: str) -> tuple[int, Any]:
    import python_calamine as calamine

    def written(cell: Any) -> Any:
        if type(cell) is float:
            return int(cell) if cell.is_integer() and abs(cell) < 1e19 else cell
        if isinstance(cell, date) and cell.year == 1900:
            # An elapsed time of over a day, in a cell that is formatted as a time of day.
            cell = datetime.fromisoformat(cell.isoformat()) - _DAY_ZERO
            cell += timedelta(days=cell.days >= 60)  # Excel counts a 29 February in that year.
        if type(cell) is timedelta:
            minutes, seconds = divmod(cell.total_seconds(), 60)
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return cell.value if type(cell) is calamine.CellError else cell

    try:
        sys.stdin.buffer.seek(0)
        book = calamine.load_workbook(sys.stdin.buffer)
        shown = calamine.SheetVisibleEnum.Visible
        names = [only] if only else [s.name for s in book.sheets_metadata if s.visible == shown]
        if not set(names) <= set(book.sheet_names):
            return _UNREADABLE, f"there is no sheet {only!r}; it has {book.sheet_names[:12]}"
        files = {}
        for number, name in enumerate(names):
            sheet = book.get_sheet_by_name(name)
            grid = sheet.iter_rows(preserve_errors=True)
            rows = (map(written, row) for row in grid if row.count("") < len(row))
            # One column may be the lines of a text file that the spreadsheet did not split.
            files[name] = f"{number}.csv" if sheet.width > 1 else f"{number}.txt"
            with (folder / files[name]).open("w", encoding="utf-8", newline="") as file:
                if sheet.width > 1:
                    csv.writer(file).writerows(rows)
                else:
                    file.writelines(f"{cell}\n" for row in rows for cell in row if cell != "")
    except calamine.CalamineError as error:
        return _UNREADABLE, f"the workbook is unreadable: {error}"
    return 0, files


if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        for limit in (resource.RLIMIT_DATA, resource.RLIMIT_FSIZE):
            soft, hard = resource.getrlimit(limit)
            resource.setrlimit(limit, (soft if 0 <= soft < MOST_BYTES else MOST_BYTES, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    status, answer = _write_sheets(Path(sys.argv[1]), sys.argv[2])
    print(json.dumps(answer))
    sys.exit(status)
