"""MLflow as a mirror of the stored records. Importing `mirror`, `connection` or `ui` does not import MLflow."""
