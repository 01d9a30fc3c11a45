"""Published models in Hugging Face's format: finding one, and running it on our own networks.

`hub.py` finds a model's folder, and `base.py` holds its small files, which a run and a bundle keep.
Neither imports torch. Each architecture has a module, which `architectures.py` lists.
"""
