"""Read Excel workbooks and write their kept rows, through openpyxl."""

from hf_dedup.io.sheets.table import read_workbook

__all__ = ["read_workbook"]
