"""The page for labelling: what to ask, where the answers go, and its small server."""
