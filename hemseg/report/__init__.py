"""What a report holds, and its text, HTML and figures."""
