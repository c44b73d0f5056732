"""What two or more of Hotpool's packages share."""
