"""Check a workbook's size before openpyxl loads it, and find what its streaming mode does not report."""

import re
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from openpyxl.utils import column_index_from_string
from openpyxl.xml.constants import SHEET_MAIN_NS

from hf_dedup.io.limits import BLOCK_BYTES, MAX_CELLS, MAX_METADATA_BYTES, MAX_ROW_BYTES, MAX_WORKBOOK_BYTES

STREAMED_MEMBER_PATTERN = re.compile(r"(?i)(^|/)(worksheets/[^/]+|sheet[^/]*|sharedstrings)\.xml$")


class WorkbookTooLargeError(Exception):
    """The workbook exceeds the limit that the message names."""


def check_member_sizes(archive: ZipFile) -> None:
    """Check the uncompressed sizes in the directory of `archive`. `zipfile` never returns more than those."""
    members = archive.infolist()  # a relationship can point a sheet at a member of any name
    if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
        raise WorkbookTooLargeError(f"it unpacks to over {MAX_WORKBOOK_BYTES >> 30} GiB")
    for member in members:
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile does not bound the other methods
            raise ValueError(f"{member.filename} is compressed by a method that Excel does not use")
        is_loaded_whole = not STREAMED_MEMBER_PATTERN.search(member.filename) and "pivotCache" not in member.filename
        is_loaded_whole &= not member.filename.startswith(("xl/media/", "xl/embeddings/"))
        if is_loaded_whole and member.file_size > MAX_METADATA_BYTES and "calcChain" not in member.filename:
            raise WorkbookTooLargeError(f"its member {member.filename} unpacks to over {MAX_METADATA_BYTES >> 20} MiB")


@dataclass
class SheetMetadata:
    row_count: int = 0  # the number of the last row
    has_formulas: bool = False
    merged_ranges: list[str] = field(default_factory=list)  # such as "A2:A3"
    column_attributes: list[dict[str, str]] = field(default_factory=list)  # of each <col>: min, max, width, hidden


class SheetMetadataScanner:
    """Streams a workbook's XML through expat, and enforces the cell limits."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._cell_count = 0
        self._metadata, self._column, self._cell_characters, self._is_in_data = SheetMetadata(), 0, 0, False

    def scan_member(self, name: str) -> SheetMetadata:
        """Scan a sheet or the shared strings."""
        self._metadata, self._column, self._cell_characters, self._is_in_data = SheetMetadata(), 0, 0, False
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = self._start_element, self._count_characters
        parser.StartDoctypeDeclHandler = _reject_doctype
        with self._archive.open(name) as member:
            while block := member.read(BLOCK_BYTES):
                parser.Parse(block)
        parser.Parse(b"", True)
        return self._metadata

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        # openpyxl pads the gaps between cells and between rows, so they count as cells. It silently skips a row or a
        # cell that is out of order, so that is an error.
        metadata = self._metadata
        match name.rpartition(":")[2]:
            case "c" if self._is_in_data:
                letters = attributes.get("r", "").rstrip("0123456789").strip("$")
                column = column_index_from_string(letters) if letters else self._column + 1
                self._add_cells(column - self._column)
                self._column = column
            case "row" if self._is_in_data and not name.startswith("xdr:"):  # xdr:row anchors a form control
                row = int(float(attributes.get("r", metadata.row_count + 1)))
                self._add_cells(row - metadata.row_count)
                metadata.row_count, self._column = row, 0
            case "worksheet" if SHEET_MAIN_NS not in attributes.values():  # openpyxl would find no rows
                raise ValueError("it is in the Strict Open XML format")
            case "si":
                self._add_cells(1)
            case "sheetData":
                self._is_in_data = True
            case "f":
                metadata.has_formulas = True
            case "mergeCell":
                metadata.merged_ranges.append(attributes["ref"])
            case "col" if not self._is_in_data:
                metadata.column_attributes.append(attributes)

    def _add_cells(self, count: int) -> None:
        if count < 1:
            raise ValueError(f"the cells near row {self._metadata.row_count} are repeated or out of order")
        self._cell_count += count
        self._cell_characters = 0
        if self._cell_count > MAX_CELLS:
            raise WorkbookTooLargeError(f"it has over {MAX_CELLS:,} cells and shared strings")

    def _count_characters(self, text: str) -> None:
        self._cell_characters += len(text)
        if self._cell_characters > MAX_ROW_BYTES:
            raise WorkbookTooLargeError(f"it has a cell of over {MAX_ROW_BYTES >> 20} MiB")


def _reject_doctype(*_: Any) -> None:
    raise ValueError("its XML has a document type declaration, which can expand without bound")
