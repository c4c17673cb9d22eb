"""The documented limits on input, and the block sizes of the readers."""

MAX_ROW_BYTES = 64 << 20
MAX_DEPTH = 200  # nested lists and objects
MAX_FIELDS = 1000  # distinct top-level keys in JSON rows; each becomes a column with a slot for every row
MAX_COLUMNS = 16_384  # of a CSV file; the same as Excel's limit for a sheet
MAX_CELLS = 50_000_000  # of a workbook, which is held in memory
MAX_WORKBOOK_BYTES = 4 << 30  # uncompressed
MAX_METADATA_BYTES = 32 << 20  # of a workbook's styles or its list of sheets, which become Python objects

ROW_TOO_LONG = f"the row is over the limit of {MAX_ROW_BYTES >> 20} MiB; split it, or look for an unclosed quote"
ROW_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

BLOCK_BYTES = 2 << 20
BLOCK_RECORDS = 1 << 16
HEAP_BYTES = 256 << 20  # once Arrow has allocated this much, further blocks go to memory-mapped temporary files
