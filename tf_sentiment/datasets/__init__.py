"""Reading and writing tables, columns, labels, splits and downloads."""
