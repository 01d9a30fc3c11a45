"""Each hot path beside its peer, in one run. See docs/performance.md."""
