"""A program that writes the sheets of an xlsx, xls or ods workbook as text files.

    python workbook.py WORKBOOK FOLDER [SHEET]

It prints a JSON object with each sheet's file, or else a JSON string that says what is wrong.
Calamine, the library that reads workbooks, holds a sheet as a grid up to its furthest cell, and
aborts the process if that does not fit. Hence a process of its own, with limited memory.
"""

import csv
import json
import sys
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import python_calamine as calamine

_DAY_ZERO = datetime(1899, 12, 31)


def _export(path: str, folder: str, *only: str) -> dict[str, str] | str:
    with Path(path).open("rb") as file:
        book = calamine.load_workbook(file)
    if not set(only) <= set(book.sheet_names):
        return f"there is no sheet {only[0]!r}; it has {book.sheet_names[:12]}"
    visible = calamine.SheetVisibleEnum.Visible
    files: dict[str, str] = {}
    for name in only or [each.name for each in book.sheets_metadata if each.visible == visible]:
        sheet = book.get_sheet_by_name(name)
        grid = sheet.iter_rows(preserve_errors=True)
        rows = (map(_written, row) for row in grid if row.count("") < len(row))
        # One column may be the lines of a text file that the spreadsheet did not split.
        files[name] = f"{len(files)}.{'csv' if sheet.width > 1 else 'txt'}"
        with Path(folder, files[name]).open("w", encoding="utf-8", newline="") as text:
            if sheet.width > 1:
                csv.writer(text).writerows(rows)
            else:
                text.writelines(f"{cell}\n" for row in rows for cell in row)
    return files


def _written(cell: Any) -> Any:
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


if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        most = 2 << 30
        for limit in (resource.RLIMIT_DATA, resource.RLIMIT_FSIZE):
            soft, hard = resource.getrlimit(limit)
            resource.setrlimit(limit, (soft if 0 <= soft < most else most, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        print(json.dumps(_export(*sys.argv[1:])))
    except calamine.CalamineError as error:
        print(json.dumps(f"the workbook is unreadable: {error}"))
