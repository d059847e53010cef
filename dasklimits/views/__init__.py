"""Terminal, HTML and dashboard views. They format; they compute nothing."""
