"""Data set layouts, read into one index of images, labels and splits."""

from widin.data.build import build_index, build_test_index, domains_of
from widin.data.config import DataConfig
from widin.data.files import find_images
from widin.data.image_set import ImageSet
from widin.data.images import PixelRange, open_image, within_aspect
from widin.data.index import Index
from widin.data.names import by_class, class_key

__all__ = [
    "DataConfig",
    "ImageSet",
    "Index",
    "PixelRange",
    "build_index",
    "build_test_index",
    "by_class",
    "class_key",
    "domains_of",
    "find_images",
    "open_image",
    "within_aspect",
]
