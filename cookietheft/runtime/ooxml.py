"""Converting Strict Office Open XML, which neither python-docx nor openpyxl reads, to the Transitional variant."""

import io
import re
import zipfile

_STRICT_NAMESPACE = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")


def convert_to_transitional(archive: zipfile.ZipFile, data: bytes) -> bytes:
    """Return the document `data`, opened as `archive`, with Transitional namespaces. Validate its size first."""
    if "_rels/.rels" not in archive.namelist() or not _STRICT_NAMESPACE.search(archive.read("_rels/.rels")):
        return data
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as converted:
        for name in archive.namelist():
            converted.writestr(
                name, _STRICT_NAMESPACE.sub(rb"http://schemas.openxmlformats.org/\1/2006/", archive.read(name))
            )
    return buffer.getvalue()
