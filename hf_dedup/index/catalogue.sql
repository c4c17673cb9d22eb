-- Format 1. A row's serial number is its source's `first` plus its position in that source.
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- JSON: settings, profile, keys_version and others
CREATE TABLE segments (number INTEGER PRIMARY KEY AUTOINCREMENT, size INTEGER);  -- total bytes of the segment's files
CREATE TABLE batches (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL,  -- a hash of the rows' text
    added TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    first INTEGER NOT NULL,  -- the serial number of row 0
    rows INTEGER NOT NULL,  -- the row count before cleaning
    accepted BLOB NOT NULL,  -- one bit per row: whether it was stored
    met BLOB NOT NULL  -- the serial numbers that the batch was compared with, as little-endian int64
);
CREATE INDEX digests ON batches (digest);
CREATE TABLE sources (name TEXT PRIMARY KEY, batch TEXT NOT NULL, first INTEGER NOT NULL, rows INTEGER NOT NULL);
INSERT INTO facts VALUES ('serials', '0');  -- the next unused serial number
