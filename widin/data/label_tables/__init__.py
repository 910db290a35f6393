"""Tables of labels: load each file, match its rows to images, tell its columns apart, and label the images."""
