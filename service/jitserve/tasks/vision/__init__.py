"""Classification, detection, segmentation and table structure, by their toolkits' own steps."""
