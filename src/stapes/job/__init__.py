"""A training job: the recipe, the data, a family and the trainer, put together."""
