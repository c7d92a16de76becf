"""Teaching a scan from boxes to find every object in a photo."""
