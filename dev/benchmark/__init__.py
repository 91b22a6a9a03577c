"""Our triggers, the official ones and an idle one, side by side on real servers."""
