"""Turns uploads into pixels: photos, scans, multi-page TIFFs and PDFs, a page at a time.

It needs the extra `vision`, so import it only where an image is read.
"""

from jitserve.tasks.documents.page import MAX_PIXELS, Page
from jitserve.tasks.documents.reading import Document, open_document, open_image
from jitserve.tasks.documents.selection import MAX_PAGES

__all__ = ["MAX_PAGES", "MAX_PIXELS", "Document", "Page", "open_document", "open_image"]
