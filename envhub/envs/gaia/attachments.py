"""Reading attachments: text, workbooks, PDFs, documents, slides and archives."""

import zipfile
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from envhub.errors import EnvHubError
from envhub.tools.builtin.corpus import read_text


@lru_cache(maxsize=8)
def as_text(name: str, content: Path | bytes) -> str:
    """The text of a file named `name`, which is on disk or, if generated, in memory."""
    if isinstance(content, bytes):
        return content.decode()
    if reader := _READERS.get(Path(name).suffix.lower()):
        return "\n".join(reader(str(content)))
    try:
        return read_text(content)
    except UnicodeError:
        raise EnvHubError(f"{name} is not text, so this tool can't show it") from None


def _workbook(path: str) -> Iterator[str]:
    import openpyxl

    for sheet in openpyxl.load_workbook(path, data_only=True):
        yield f"Sheet {sheet.title}"
        for row in sheet.iter_rows(values_only=True):
            yield " | ".join("" if cell is None else str(cell) for cell in row)


def _pdf(path: str) -> Iterator[str]:
    import pypdf

    return (page.extract_text() for page in pypdf.PdfReader(path).pages)


def _document(path: str) -> Iterator[str]:
    import docx
    from docx.table import Table

    for part in docx.Document(path).iter_inner_content():
        if isinstance(part, Table):
            yield from (" | ".join(cell.text for cell in row.cells) for row in part.rows)
        else:
            yield part.text


def _slides(path: str) -> Iterator[str]:
    import pptx

    for number, slide in enumerate(pptx.Presentation(path).slides, 1):
        yield f"Slide {number}"
        yield from (shape.text_frame.text for shape in slide.shapes if shape.has_text_frame)


def _archive(path: str) -> Iterator[str]:
    with zipfile.ZipFile(path) as archive:
        yield from ("An archive of:", *archive.namelist())


_READERS: dict[str, Callable[[str], Iterator[str]]] = {
    ".xlsx": _workbook,
    ".pdf": _pdf,
    ".docx": _document,
    ".pptx": _slides,
    ".zip": _archive,
}
