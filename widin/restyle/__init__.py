"""Restyled views of source images: stand-ins for the domains that a search may not see."""

from widin.restyle.families import FAMILIES
from widin.restyle.views import Restyled

__all__ = ["FAMILIES", "Restyled"]
