"""Names the format of a file that is not delimited text, so that the error states the cause."""

import re

from mcdist.data.io.source_file import SourceFile
from mcdist.errors import InputError

_HEAD_BYTES = 512

# Each format's description, its suffixes, and a pattern for its first bytes.
_UNSUPPORTED_FORMATS = (
    ("JSON", ".json .jsonl .ndjson .geojson", rb'(\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\['),
    ("XML or HTML", ".xml .html .htm", rb"\s*<(\?xml|(?i:!doctype|html|table))\b"),
    ("an SQLite database", ".sqlite .sqlite3", rb"SQLite format 3\0"),
    ("a DuckDB database", ".duckdb", rb".{8}DUCK.\0"),
    ("an Access database", ".mdb .accdb", rb".{4}Standard (Jet|ACE) DB"),
    ("an R data file (RData or RDS)", ".rdata .rda .rds", rb"RD[ABX][23]\n|X\n\0\0\0"),
    ("a MATLAB file", "", rb"MATLAB \d\.\d MAT-file"),
    ("an HDF5 file", ".h5 .hdf5 .hdf", rb"\x89HDF\r\n"),
    ("a NetCDF file", "", rb"CDF[\x01\x02\x05]"),
    ("a NumPy file", ".npy .npz", rb"\x93NUMPY"),
    ("a Python pickle", ".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
    ("an Avro file", ".avro", rb"Obj\x01"),
    ("an ORC file", ".orc", rb"ORC[\0-\x08\x11]"),
    ("a dBase file", ".dbf", None),
    ("a PDF document", ".pdf", rb"%PDF-"),
    ("a word processor's document", ".doc .docx .odt .rtf", rb"\{\\rtf"),
    (
        "an image",
        ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .svg .heic",
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*",
    ),
    ("a tar archive", ".tar .tgz", rb".{257}ustar[\0 ]"),
    ("a 7z or RAR archive", ".7z .rar", rb"7z\xbc\xaf|Rar!\x1a"),
)
# Formats that are read only under their suffix.
_SUPPORTED_FORMATS = (
    ("gzip data", ".gz", rb"\x1f\x8b"),
    ("bzip2 data", ".bz2", rb"BZh\d1AY&SY"),
    ("xz data", ".xz", rb"\xfd7zXZ"),
    ("Zstandard data", ".zst", rb"\x28\xb5\x2f\xfd"),
    ("a zip archive or a workbook", ".zip or .xlsx", rb"PK\x03\x04"),
    ("a Microsoft Office file", ".xls", rb"\xd0\xcf\x11\xe0"),
    ("a Parquet file", ".parquet", rb"PAR1\x15"),
    ("an Arrow file", ".arrow", rb"ARROW1\0"),
    ("a Stata file", ".dta", rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0"),
    ("an SPSS file", ".sav", rb"\$FL[23]@"),
    ("a SAS file", ".sas7bdat", rb"\0{12}\xc2\xea\x81\x60"),
    ("a SAS transport file", ".xpt", rb"HEADER RECORD\*{7}"),
    ("an ARFF file", ".arff", rb"(\s|%[^\n]*\n)*(?i:@relation)\s"),
)


def reject_foreign_format(file: SourceFile, encoding: str | None) -> None:
    """Raise an InputError if the suffix or the first bytes of `file` show that it is not text."""
    with file.open_binary() as stream:
        head = stream.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    for description, suffixes, pattern in _UNSUPPORTED_FORMATS:
        if file.suffix in suffixes.split() or (pattern and re.match(pattern, head, re.DOTALL)):
            fix = "extract the table" if "archive" in description else "save it as CSV or Parquet"
            raise InputError(f"{file.name} is {description}, which mcdist does not read: {fix}")
    for description, suffix, pattern in _SUPPORTED_FORMATS:
        if re.match(pattern, head):
            fix = "unpack it first" if file.is_compressed else f"rename it to end in {suffix}"
            raise InputError(f"{file.name} holds {description}: {fix}")
    # UTF-16 and UTF-32 text has such bytes too, but in a fixed pattern with NUL.
    is_wide_text = re.match(rb"\xff\xfe|(\0\0)?\xfe\xff|\0{0,3}([^\0]\0{1,3}){4}", head)
    if not (encoding or is_wide_text) and len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > 8:
        raise InputError(
            f"{file.name} is a binary file in a format that mcdist does not read: "
            "save it as CSV or Parquet"
        )
