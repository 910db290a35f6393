"""The layouts. A new one is a file with a `read` function, and a line in the table of `config.py`."""

from importlib import import_module

from widin.data.config import DataConfig
from widin.data.listing import Listing


def listing_in(layout: str, config: DataConfig) -> Listing:
    listing: Listing = import_module(f"widin.data.layouts.{layout}").read(config)
    return listing
