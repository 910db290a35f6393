"""A table with a row for each image: its path and label, and optionally its domain, split and group."""

from pathlib import Path

from widin.core.errors import InputError
from widin.data.archives import as_given
from widin.data.config import DataConfig
from widin.data.files import is_clutter
from widin.data.label_tables.finder import Images
from widin.data.label_tables.reading import listing_from
from widin.data.label_tables.survey import Survey, is_table_or_list, survey_tables
from widin.data.layouts.folders import contents_of
from widin.data.listing import Listing
from widin.data.names import some
from widin.data.unused import COUNTING_WORDS, SPLIT_WORDS, tells

_USUAL_NAMES = ("manifest.csv", "manifest.tsv", "manifest.parquet")


def read(config: DataConfig) -> Listing:
    found = tables_at(config.location(), config)
    listing = listing_from(found, config)
    if by_name := [table.shown for table in found.lists if table.split and not table.split_column]:
        listing.notes.append(
            f"This layout takes no split from a file's name, so {some(by_name, 3)} went unused."
        )
    return listing


def tables_at(location: Path, config: DataConfig) -> Survey:
    """The table that `location` is, or else its manifest, or else its tables that name images."""
    if not location.is_dir():
        return _with_side_files(location, Images(config.images_folder() or location.parent), config)
    images = Images(config.images_folder() or location)
    usual = [path for path in sorted(location.iterdir()) if path.name.lower() in _USUAL_NAMES]
    if len(usual) == 1:
        return _with_side_files(usual[0], images, config)
    found = survey_tables([location / path for path in contents_of(location, config)[1]], images, config)
    if not found.tables:
        raise next(iter(found.faults.values()), None) or InputError(
            f"{as_given(location)} holds no table of labels, such as manifest.csv. Let data.root name the file.",
            key="data.root",
        )
    return found


def _with_side_files(file: Path, images: Images, config: DataConfig) -> Survey:
    """The table, and the files beside it that are named for splits or exclusions and give no labels themselves."""
    found = survey_tables([file], images, config, asked=True)
    if config.ignore == "all":
        return found
    near = (path for path in file.parent.iterdir() if is_table_or_list(path) and not is_clutter(path.name))
    telling = sorted(path for path in near if path != file and tells(path.stem, SPLIT_WORDS | COUNTING_WORDS))
    beside = survey_tables(telling, images, config)
    sides = [table for table in beside.tables if table.split_column or not table.named_label] + beside.lists
    own = {path for table in found.tables for path in table.paths}
    found.lists += (table for table in sides if 2 * len(own.intersection(table.paths)) > len(table.paths))
    return found
