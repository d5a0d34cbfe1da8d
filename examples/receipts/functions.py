"""Pulls the shop, the date and the total out of a receipt's lines."""

import re

from pydantic import BaseModel

import jitserve

DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}")
TOTAL = re.compile(r"\btotal\W*(\d[\d,]*\.\d\d)", re.IGNORECASE)


class Receipt(BaseModel):
    shop: str
    date: str | None
    total: float | None


@jitserve.function
def fields(image: bytes, context: jitserve.Context) -> Receipt:
    """What an expense report needs of a photo or PDF of a receipt."""
    (lines,) = context.call("ocr.read", image)
    if not lines:
        raise jitserve.InputError("the image has no text. Send a sharper one.")
    text = " ".join(line.text for line in lines)  # Row by row, so an amount follows its label.
    dates, totals = DATE.findall(text), TOTAL.findall(text)
    return Receipt(
        shop=lines[0].text,
        date=dates[0] if dates else None,
        total=float(totals[-1].replace(",", "")) if totals else None,
    )
