"""From a gradient to new weights: optimizers, schedules, loss scaling and averages."""
