"""What scans and scores each know of themselves: how they are encoded, and what is missing or unusual."""
