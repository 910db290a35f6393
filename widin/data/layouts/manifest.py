"""A table with a row for each image: its path and label, and optionally its domain, split and group."""

from pathlib import Path

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.files import walk
from widin.data.label_tables import TABLE_SUFFIXES, Images, Survey, listing_from, survey_tables
from widin.data.listing import Listing
from widin.data.settings import DataSettings

_USUAL_NAMES = ("manifest.csv", "manifest.tsv", "manifest.parquet")


def read(config: DataSettings) -> Listing:
    return listing_from(tables_at(config.location(), config), config)


def tables_at(location: Path, config: DataSettings) -> Survey:
    """The table that `location` is, or else its manifest, or else its tables that name images."""
    if not location.is_dir():
        return survey_tables(
            [location], Images(config.images_folder() or location.parent), config, asked=True
        )
    images = Images(config.images_folder() or location)
    usual = [path for path in sorted(location.iterdir()) if path.name.lower() in _USUAL_NAMES]
    if len(usual) == 1:
        return survey_tables(usual, images, config, asked=True)
    found = survey_tables([location / path for path in walk(location, TABLE_SUFFIXES)], images, config)
    if not found.tables:
        raise next(iter(found.faults.values()), None) or InputError(
            f"{as_given(location)} holds no table of labels, such as manifest.csv. Let data.root name the file.",
            key="data.root",
        )
    return found
