"""Line-shift and word-shift marks: typesetting a marked page, and measuring its image."""
