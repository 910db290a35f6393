"""From a finished sweep and a new domain's images to a new model, the images to label, and a report."""
