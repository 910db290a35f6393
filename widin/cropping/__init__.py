"""Guided cropping: find the object with a detector, and classify the crop."""

from widin.cropping.crops import Cropped, CropPlan, plan_crops, refine, top_classes
from widin.cropping.detector import DetectorRef, detect, resolve_detector
from widin.recipe.cropping import CroppingConfig

__all__ = [
    "CropPlan",
    "Cropped",
    "CroppingConfig",
    "DetectorRef",
    "detect",
    "plan_crops",
    "refine",
    "resolve_detector",
    "top_classes",
]
