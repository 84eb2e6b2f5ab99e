"""One sheet of an Excel or OpenDocument workbook is read as a table."""

import io
import zipfile
from collections.abc import Iterator
from datetime import date
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from reshuffle.data.read.cells import Cells, from_values
from reshuffle.data.read.extent import check_extent
from reshuffle.data.read.layout import SAMPLE_ROWS, LaidOut
from reshuffle.data.read.packed import ZIP, open_bytes
from reshuffle.data.read.part import Hints, RowBatch
from reshuffle.data.read.spellings import as_text, listed, name_key


class Workbook(LaidOut):
    format = "a workbook"
    separator = ","  # its numbers are spelled with a point

    def __init__(self, path: Path, hints: Hints) -> None:
        with open_bytes(path) as file:
            content = io.BytesIO(file.read())
            if content.getvalue().startswith(ZIP):
                check_extent(path, zipfile.ZipFile(content))
        content.seek(0)
        try:
            self._sheet = _choose(path, CalamineWorkbook.from_filelike(content), hints.sheet)
        except CalamineError as error:
            raise ValueError(
                f"{path} is a binary file, and no workbook that can be read ({error})"
            ) from None
        self.rows = self._sheet.height
        rows = dropwhile(lambda numbered: set(numbered[1]) == {None}, enumerate(self._cells()))
        top = [(line, list(map(_spelled, row))) for line, row in islice(rows, SAMPLE_ROWS)]
        if not top:
            raise ValueError(f"the sheet {self._sheet.name!r} of {path} is empty")
        super().__init__(path, len(top[0][1]), top, hints.header)

    def batches(self, size: int) -> Iterator[RowBatch]:
        rows = islice(self._cells(), self.skip, None)
        while some := list(islice(rows, self.rows_in(size))):
            yield RowBatch([Cells(_column(column)) for column in zip(*some, strict=True)])

    def _cells(self) -> Iterator[list[Any]]:
        for row in self._sheet.iter_rows() if self._sheet.height else ():
            yield [None if cell == "" else cell for cell in row]


def _choose(path: Path, book: Any, wanted: str | int | None) -> Any:
    """Return the sheet of this name or position from 1, or else the only one that holds a table."""
    names = book.sheet_names
    if wanted is not None:
        choices = {str(place): name for place, name in enumerate(names, 1)}
        choices |= {name_key(name): name for name in names}
        if name_key(str(wanted)) not in choices:
            raise ValueError(f"{path} has no sheet {wanted!r}; it has {listed(names, 12)}")
        return book.get_sheet_by_name(choices[name_key(str(wanted))], load_merged_cells=False)
    sheets = [
        book.get_sheet_by_name(about.name, load_merged_cells=False)
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    tables = [sheet.name for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1:
        raise ValueError(f"{path} has tables in {listed(tables, 12)}: choose one with --sheet")
    if not sheets:
        raise ValueError(f"{path} has no visible sheet of cells")
    return max(sheets, key=lambda sheet: (sheet.name in tables, sheet.height))


def _column(cells: tuple[Any, ...]) -> Any:
    """The cells keep their type if they all have the same one, and are otherwise text."""
    if len({type(cell) for cell in cells} - {type(None)}) > 1:
        return from_values([_spelled(cell) for cell in cells])
    return from_values(cells)


def _spelled(cell: Any) -> str:
    if isinstance(cell, float):
        return as_text(cell)
    return cell.isoformat() if isinstance(cell, date) else "" if cell is None else str(cell)
