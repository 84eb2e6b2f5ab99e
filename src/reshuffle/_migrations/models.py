"""This module translates the headers of earlier model files into today's terms."""

from typing import Any


def model_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return the header of version 3 that predicts as this one did."""
    if header["version"] >= 3:
        return header
    # Its time was described otherwise, and predicting needs none.
    new = {name: item for name, item in header.items() if name != "timeline"}
    if header["version"] < 2:
        new["link"] = "identity"
    for column in *new["columns"], *(item for item in new.values() if isinstance(item, dict)):
        if len(column.get("form", ())) == 2:  # version 1 converted no units
            column["form"].append(False)
        if column["kind"] in ("category", "hashed", "text"):  # nor did either fold letter case
            column.setdefault("folds", False)
    return new
