"""Reading corpora into manifests."""
