"""Data preparation: reading a corpus in any known format, checking it, and writing manifests."""
