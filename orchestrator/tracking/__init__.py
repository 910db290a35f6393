"""MLflow as a mirror of the stored records. Importing this package does not import MLflow."""

from orchestrator.tracking.connection import default_uri, display_uri
from orchestrator.tracking.mirror import (
    OFF,
    Mirror,
    chosen_uri,
    mirror_adaptation,
    mirror_study,
    notice_of,
    rebuild,
)
from orchestrator.tracking.ui import serve

__all__ = [
    "OFF",
    "Mirror",
    "chosen_uri",
    "default_uri",
    "display_uri",
    "mirror_adaptation",
    "mirror_study",
    "notice_of",
    "rebuild",
    "serve",
]
