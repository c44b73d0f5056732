"""Files of the kinds that users bring, and what Hotpool makes of them."""

import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from hotpool.batch.disks import Disk
from hotpool.batch.inputs import make_items, read_records

ECHO = ("--field", f"script={json.dumps({'echo': True})}")  # each answer is its prompt


def pdf(*pages):
    """Each page is a text, of lines in Latin-1."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    ]
    for page in pages:
        drawn = (
            "BT /F 11 Tf 50 780 Td 14 TL "
            + " ".join(f"<{line.encode('latin-1').hex()}> '" for line in page.splitlines())
            + " ET"
        )
        objects.append(f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream")
        resources = "/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R{resources}/Contents {len(objects)} 0 R>>")
    kids = " ".join(f"{number} 0 R" for number in range(5, len(objects) + 1, 2))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"
    text, index = "%PDF-1.4\n", ""
    for number, body in enumerate(objects, 1):
        index += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    end = (
        f"xref\n0 {size}\n0000000000 65535 f \n{index}trailer<</Size {size}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF"
    )
    return (text + end).encode()


def workbook(**sheets):
    """A cell may be a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, cells in enumerate(rows, 1):
            for column, given in enumerate(cells, 1):
                cell = sheet.cell(row, column, given[0] if isinstance(given, tuple) else given)
                cell.number_format = given[1] if isinstance(given, tuple) else cell.number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def items_in(path, options):
    return list(make_items(read_records(Disk(), [str(path)], options), options))


def prompts_in(path, options):
    return [(item.custom_id, item.request.body["messages"][-1]["content"]) for item in items_in(path, options)]


def put_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
