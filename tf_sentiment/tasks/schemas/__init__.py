"""For each task: which columns a file needs, which labels it has, and which rows are valid."""
