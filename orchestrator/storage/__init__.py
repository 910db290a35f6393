"""Places on a disk or S3, and the records, results and lease that a sweep keeps there."""
