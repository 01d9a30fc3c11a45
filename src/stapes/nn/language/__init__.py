"""The language model: a family of its own, and a part of recognisers and their searches."""
