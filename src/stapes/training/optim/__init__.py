"""Optimizers, learning-rate schedules, fp16 loss scaling and the EMA of the weights."""
