"""What a sweep will compute, and what that will take."""
