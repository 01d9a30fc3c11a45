"""Files, digests, locks and the terminal. Nothing here knows of speech."""
