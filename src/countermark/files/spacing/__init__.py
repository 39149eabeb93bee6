"""Files whose words can be moved a little, with nothing else changed: PDF, DOCX and HTML."""
