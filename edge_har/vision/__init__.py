"""Frame resizing and sampling, the skeleton, and pose estimation."""
