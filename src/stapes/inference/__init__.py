"""Running a model over files and prepared sets."""
