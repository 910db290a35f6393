"""Tables of labels: load each file, match its rows to images, tell its columns apart, and label the images."""

from widin.data.label_tables.finder import Images
from widin.data.label_tables.reading import add_details, listing_from
from widin.data.label_tables.survey import LIST_SUFFIXES, TABLE_SUFFIXES, Survey, survey_tables

__all__ = [
    "LIST_SUFFIXES",
    "TABLE_SUFFIXES",
    "Images",
    "Survey",
    "add_details",
    "listing_from",
    "survey_tables",
]
