"""What a run says of itself: report.html, the model card, and the last lines in the terminal."""
