"""Files to programs, parameters and attributes."""
