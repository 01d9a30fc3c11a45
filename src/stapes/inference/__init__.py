"""Inference: running a trained model on a user's recordings, or on a prepared dev or test set."""
